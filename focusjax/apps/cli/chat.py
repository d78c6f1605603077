"""`focusjax chat` holds a conversation in the terminal."""

import readline
import sys
from contextlib import suppress
from itertools import groupby

import regex

from focusjax.apps.cli.output import out, print_candidates
from focusjax.core.candidates import Candidate
from focusjax.core.errors import InputError
from focusjax.corpus.choices import Choices
from focusjax.corpus.examples import Example, prompt
from focusjax.corpus.outcomes import Shown
from focusjax.corpus.records import Record, Turn, checked_record
from focusjax.corpus.words import BLANK, find_name, fold
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

_HELP = """\
Type the turn of the speaker in the prompt, or NAME: TEXT for another speaker.
Under suggestions, 2 takes the second, /edit 2 edits it, and your own words replace them.
Tab completes those words, and /start WORDS suggests replies that begin with them.
A reply with ___ asks for each blank, and Tab or Enter moves on to the next.
/more gives more, weak ones too. /focus NAME suggests for one focus, if the run has any.
Also /undo, /new, /help and /quit."""
_MAX_VALUES_OFFERED = 12
_NAME_AND_TEXT = regex.compile(r"([^:：]+)[:：](.*)")


class Chat:
    def __init__(self, run: Run, top: int, choices: Choices | None) -> None:
        self._responder = Responder(run, static_shapes=True)
        self._top = top
        self._choices = choices
        self._reads_posts = run.config.data.lead is None
        self._lead = run.config.data.lead or "reply"
        self._others = run.other_speakers or ["post" if self._reads_posts else "other"]
        self._last_other = self._others[0]
        self._turns: tuple[Turn, ...] = ()
        self._weak_below = self._responder.weak_below
        self._request: Request | None = None  # It is set while it is the lead's turn.
        self._suggestions: list[Candidate] = []
        self._completed = 0  # So many characters of this turn came from completions.
        self._choice_keys: dict[int, str] = {}  # The keys are the turns' positions.

    def run(self) -> None:
        out.print(_HELP)
        out.print(f"You type for {', '.join(self._others)}. Suggestions are for {self._lead}.")
        if sheet := self._responder.sheet:
            out.print(str(sheet), soft_wrap=True)
        readline.set_completer_delims("")
        readline.set_completer(self._complete)
        readline.parse_and_bind("tab: complete")
        try:
            while self._handle_next_line():
                pass
        except (EOFError, KeyboardInterrupt):
            out.print()

    def _complete(self, typed: str, number: int) -> str | None:
        """Returns the only completion. Readline asks for the next one until it gets None."""
        if number or self._request is None or typed.startswith("/"):
            return None
        rest = self._responder.complete(self._request.example, typed)
        self._completed += len(rest)
        return typed + rest if rest else None

    def _handle_next_line(self) -> bool:
        """Returns whether the chat goes on."""
        try:
            if (line := _ask(f"{self._speaker}> ")) == "/quit":
                return False
            self._handle_line(line)
        except InputError as error:
            out.print(str(error), soft_wrap=True)
        except UnicodeDecodeError as error:
            raise InputError(f"the input is not {error.encoding}; convert it first") from None
        return True

    @property
    def _speaker(self) -> str:
        return self._lead if self._request else self._last_other

    def _handle_line(self, line: str) -> None:
        named = _NAME_AND_TEXT.fullmatch(line)
        if line.startswith("/"):
            command, _, argument = line.partition(" ")
            self._run_command(command, argument.strip())
        elif self._request and line.isdecimal():
            chosen = self._suggestion(line)
            out.print(f"{self._lead}: {chosen.text}", soft_wrap=True)
            self._add_turn(self._lead, chosen.text, chosen.focus)
        elif named and (speaker := find_name(named[1], (self._lead, *self._others))):
            self._add_turn(speaker, named[2])
        else:
            picked = self._request and self._request.focus
            self._add_turn(
                self._speaker, line, picked and find_name(picked, self._responder.focuses)
            )

    def _run_command(self, command: str, argument: str) -> None:
        if command == "/edit":
            chosen = self._suggestion(argument or "1")
            self._add_turn(
                self._lead, _ask_with_default(f"{self._lead}> ", chosen.text), chosen.focus
            )
        elif command == "/focus":
            self._suggest(Request(self._input(), self._top, argument or None))
        elif command == "/start":
            self._suggest(Request(self._input(), self._top, prefix=argument))
        elif command == "/more":
            self._more()
        elif command == "/undo":
            if self._choices and (key := self._choice_keys.get(len(self._turns) - 1)):
                self._choices.remove(key)
            self._set_turns(self._turns[:-1])
        elif command == "/new":
            self._set_turns(())
        else:
            out.print(_HELP)

    def _suggestion(self, number: str) -> Candidate:
        numbered = {str(rank): c for rank, c in enumerate(self._suggestions, start=1)}
        if fold(number) not in numbered:
            raise InputError(
                f"no suggestion {number}; to say a number, put {self._lead}: before it"
            )
        return numbered[str(fold(number))]

    def _add_turn(self, speaker: str, text: str, focus: str | None = None) -> None:
        if speaker == self._lead and BLANK in text:
            text = self._fill_blanks(text)
        for turn in checked_record({"turns": [Turn(speaker, text)]}).spoken:
            if speaker != self._lead:
                # Whoever answered the lead is likeliest to do so again, and a lookup never does.
                if not self._turns or self._turns[-1].speaker == self._lead:
                    self._last_other = speaker
            elif self._choices and ((history := self._history()) or not self._reads_posts):
                focus = focus or self._ask_focus()
                shown = [Shown(text=each.text, focus=each.focus) for each in self._suggestions]
                key = self._choices.add(history, turn.text, focus, None, shown, self._completed)
                self._choice_keys[len(self._turns)] = key
            self._set_turns((*self._turns, turn))

    def _fill_blanks(self, text: str) -> str:
        """Asks for each blank in turn. The conversation's values go into readline's history."""
        values = (
            self._responder.known(self._input()).latest()[:_MAX_VALUES_OFFERED]
            if self._history()
            else []
        )
        if values:
            out.print(f"  the arrow keys offer: {' | '.join(values)}", soft_wrap=True)
        for value in reversed(values):
            readline.add_history(value)
        readline.parse_and_bind("tab: accept-line")
        try:
            filled, *parts = text.split(BLANK)
            for after in parts:
                if not (value := _ask(f"  {filled}> ")) or BLANK in value:
                    raise InputError("a blank is still open, so the reply was not sent")
                filled += value + after
        finally:
            readline.parse_and_bind("tab: complete")
        out.print(f"{self._lead}: {filled}", soft_wrap=True)
        return filled

    def _input(self) -> Example:
        return prompt(self._record())

    def _history(self) -> tuple[Turn, ...]:
        return self._record().spoken

    def _record(self) -> Record:
        """Returns the conversation, or for a run of posts the other speaker's latest turns."""
        groups = groupby(self._turns, lambda turn: turn.speaker == self._lead)
        posts = [" ".join(turn.text for turn in group) for is_lead, group in groups if not is_lead]
        fields = {"post": "".join(posts[-1:])} if self._reads_posts else {"turns": self._turns}
        return checked_record(fields)

    def _ask_focus(self) -> str | None:
        focuses = () if self._reads_posts else self._responder.focuses  # A post takes no label.
        numbered = {str(number): name for number, name in enumerate(focuses, start=1)}
        listed = ", ".join(map(" ".join, numbered.items()))
        answer = ""
        with suppress(EOFError):
            answer = _ask(f"its focus ({listed}; Enter for none)> ") if focuses else ""
        focus = find_name(answer, focuses) or numbered.get(answer)
        if answer and focus is None:
            out.print(f"{answer} is no focus, so the reply is recorded without one")
        return focus

    def _set_turns(self, turns: tuple[Turn, ...]) -> None:
        self._turns = turns
        self._completed = 0
        self._request = None
        self._suggestions = []
        self._choice_keys = {
            place: key for place, key in self._choice_keys.items() if place < len(turns)
        }
        if turns and turns[-1].speaker != self._lead:
            self._suggest(Request(self._input(), self._top))

    def _suggest(self, request: Request) -> None:
        (candidates,) = self._responder.respond([request])
        self._request = request
        self._suggestions = [c for c in candidates if (c.confidence or 0) >= self._weak_below]
        print_candidates(self._suggestions)
        if not self._suggestions:
            hint = "; /more shows weak ones" if candidates else ""
            out.print(f"  no suggestion is good enough{hint}")

    def _more(self) -> None:
        self._request = self._request or Request(self._input(), self._top)
        shown = [candidate.text for candidate in self._suggestions]
        (candidates,) = self._responder.respond([self._request._replace(shown=shown)])
        print_candidates(candidates, first=len(shown) + 1)
        self._suggestions += candidates
        if not candidates:
            out.print("  there are no more")


def _ask(question: str) -> str:
    line = input(question).strip()
    if not sys.stdin.isatty():  # No terminal has echoed it.
        out.print(line, soft_wrap=True)
    return line


def _ask_with_default(question: str, text: str) -> str:
    readline.set_startup_hook(lambda: readline.insert_text(text))
    try:
        return input(question)
    finally:
        readline.set_startup_hook(None)
