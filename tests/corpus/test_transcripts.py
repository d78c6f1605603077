"""Transcripts, chat exports and captions give what people said, by who said it."""

import pytest

from focusjax import InputError
from focusjax.corpus.readers.lines import MAX_LINE
from focusjax.corpus.readers.transcripts import parse_transcript
from tests.corpus.test_formats import TALKS


def turns_of(text):
    return [f"{turn.speaker}|{turn.text}" for turn in parse_transcript(text).turns]


def vtt(*texts):
    return "WEBVTT\n" + "".join(cue(number, text) for number, text in enumerate(texts, start=1))


def transcripts(suffix, turn, top=""):
    return {
        f"{name}{suffix}": top + "".join(turn(n, *fields) for n, fields in enumerate(talk, start=1))
        for name, talk in TALKS.items()
    }


def cue(number, text, point="."):
    return f"\n{number}\n00:00:0{number}{point}000 --> 00:00:0{number}{point}900\n{text}\n"


SAME = {
    "transcripts": transcripts(".txt", lambda _, who, text: f"{who}: {text}\r\n")
    | {"README.txt": "Of May", ".DS_Store": b"\0"},
    "titled, timed and wrapped": transcripts(
        ".txt",
        lambda n, who, text: f"[10:0{n}] {who}：\n" + text.replace(" ", "\n  ") + "\n\n",
        "\ufeffAt the desk\n",
    ),
    "in brackets": transcripts(
        ".txt", lambda n, who, text: f"[0:0{n}.0 --> 0:0{n}.9] 【{who}】：{text}\n"
    ),
    "name above": transcripts(
        ".txt", lambda n, who, text: f"2024-03-01 10:02:1{n} {who}\n{text}\n\n"
    ),
    "chat export": transcripts(".txt", lambda n, who, text: f"3/5/24, 9:0{n} - {who}: {text}\n"),
    "telegram": transcripts(".txt", lambda n, who, text: f"{who}, [05.03.2024 9:0{n}]\n{text}\n\n"),
    "discord": transcripts(".txt", lambda n, who, text: f"{who} — Today at 9:0{n} AM\n{text}\n"),
    "slack": transcripts(".txt", lambda n, who, text: f"{who}\n  9:0{n} AM\n{text}\n"),
    "wechat": transcripts(".txt", lambda n, who, text: f"{who}\n2024年3月5日 9:0{n}\n{text}\n\n"),
    "old teams": transcripts(
        ".txt", lambda n, who, text: f"0:0:{n}.0 --> 0:0:{n}.9\n{who}\n{text}\n"
    ),
    "time above": transcripts(".txt", lambda n, who, text: f"9:0{n}\n{who}: {text}\n"),
    "time below": transcripts(".txt", lambda n, who, text: f"{who}: {text}\n9:0{n}\n"),
    "numbered turns": transcripts(".txt", lambda n, who, text: f"{n}. {who}: {text}\n"),
    "old zoom": transcripts(".txt", lambda n, who, text: f"09:0{n}:00\t From  {who} : {text}\n"),
    "german zoom": transcripts(
        ".txt", lambda n, who, text: f"2024-03-05 09:0{n}:00 Von {who} an Alle:\n\t{text}\n"
    ),
    "voices": transcripts(
        ".vtt",
        lambda n, who, text: cue(
            n, f"<v {who}>{text.replace('&', '&amp;').replace('<', '&lt;')}</v>"
        ),
        "WEBVTT\n\nNOTE by: hand\n",
    ),
    "named cues": transcripts(".vtt", lambda n, who, text: cue(n, f"{who}: {text}"), "WEBVTT\n"),
    "subrip": transcripts(".srt", lambda n, who, text: cue(n, f"{who}: <i>{text}</i>", ",")),
}


@pytest.mark.parametrize("files", SAME.values(), ids=SAME)
def test_every_layout_gives_the_same_conversations(read, files):
    assert read(files) == TALKS


@pytest.mark.parametrize(
    "stamp",
    [
        "7/11/23, 4:20\u202fPM -",
        "7/11/2023, 4:20 p.\u00a0m. -",
        "07.11.23, 4:20 nachm. -",
        "07-11-2023 16:20 -",
        "07/11/2023 à 16:20 -",
        "07/11/23 16.20 -",
        "7.11.2023 klo 16.20 -",
        "2023-11-07, 16 h 20 -",
        "07/11/23, 4:20 da tarde -",
        "2023/11/7 下午4:20 -",
        "2023. 11. 7. 오후 4:20 -",
        "7.11.2023 ÖS 4:20 -",
        "7/11/23, शाम 4:20 -",
        "٧\u200f/١١\u200f/٢٠٢٣، ٤:٢٠ م -",
        "[7/11/23, 4:20:05\u202fp.m.]",
        "[2023/11/7 晚上8:20:05]",
        "[7.11.2023, 16.20.05]",
        "[16:20, 7/11/2023]",
        "7/11/23, 4:20:05 PM:",
    ],
)
def test_whatsapp_is_read_in_any_locales_clock(stamp):
    messages = "Amy: Got a van?", "Amy added Pablo", "Pablo: Two.\nColour: red", "Amy: Good."
    text = "".join(f"{stamp} {message}\n" for message in messages)
    assert turns_of(text) == ["Amy|Got a van?", "Pablo|Two. Colour: red", "Amy|Good."]


ANDROID = "7/11/23, 16:20 - "
IPHONE = "[7/11/23, 16:20:05] "


@pytest.mark.parametrize(
    ("message", "typed"),
    [
        ("Vans: <Mídia oculta>", None),
        ("Vans: <Pominięto multimedia>", None),
        ("Vans: <省略影音内容>", None),
        ("Vans: <Medien ausgeschlossen>\nThe red one", "The red one"),
        ("Vans: IMG-20231107-WA0003.jpg (tiedosto liitetty)\nThe red one", "The red one"),
        ("Vans: Price list.pdf (file attached)", None),
        ("Vans: Se eliminó este mensaje.", None),
        ("Vans: Вы удалили данное сообщение", None),
        ("Vans: Missed voice call", None),
        ("Vans: null", None),
        ("Vans: location: https://maps.google.com/?q=1.5,-2.25", None),
        ("Vans: POLL:\nWhich van?\nOPTION: Red (1 vote)", None),
        ("Vans: Two\nleft <Ce message a été modifié>", "Two left"),
        ("Vans: Two <Tätä viestiä on muokattu>", "Two"),
        ('Amy changed the group name to "Vans: hire"', None),
        ("Kim changed the subject to: Hire", None),
        ("Amy changed the group description\nOpen daily", None),
        ("Vans: I deleted this message <3", "I deleted this message <3"),
        ("Vans: See list.pdf (the new one)", "See list.pdf (the new one)"),
        ("Vans: Come at\n9:30\nAmy: you said so", "Come at 9:30 Amy: you said so"),
    ],
)
def test_only_what_was_typed_is_kept_of_an_android_export(message, typed):
    messages = "Chats are encrypted. Tap for more.", "Amy: Got a van?", message, "Vans: Bye."
    found = turns_of("".join(f"{ANDROID}{line}\n" for line in messages))
    assert found == ["Amy|Got a van?", *([f"Vans|{typed}"] if typed else []), "Vans|Bye."]


def test_an_iphone_marks_its_own_words_in_any_language():
    text = (
        f"{IPHONE}Vans: \u200eViestit ja puhelut on salattu.\n{IPHONE}~\u202fAmy: Got a van?\n"
        f"\u200e{IPHONE}Vans: \u200ekuva jätetty pois\n"
        f"\u200e{IPHONE}Vans: The red one \u200ekuva jätetty pois\n"
        f"\u200e{IPHONE}Vans: List.pdf • \u200e2 sivua \u200easiakirja jätetty pois\n"
        f"{IPHONE}Vans: Ring \u200e555 0100 today \u200e<Muokattu>\n{IPHONE}🚐: \u200e555 0101\n"
    )
    expected = ["Amy|Got a van?", "Vans|The red one", "Vans|Ring 555 0100 today", "🚐|555 0101"]
    assert turns_of(text) == expected


LAYOUTS = {
    "zoom": (
        "09:01:00 From Amy Ito to Everyone:\n\tGot a van?\n\tSize: large\n"
        '09:02:00 From Vans To Amy Ito(Privately):\n\tReplying to "Got a van?"\n\t\n\t9:30\n'
        '09:03:00 From Amy Ito to Vans(Privately):\n\tReacted to "9:30" with 👍\n',
        ["Amy Ito|Got a van? Size: large", "Vans|9:30"],
    ),
    "teams": (
        "Hire-Meeting Recording\n7 November 2023, 04:20pm\n1m 2s\n\nVans started transcription\n\n"
        "Amy Ito   0:03\nWhen?\nSay 9:30\n\nVans   0:09\n9:30\n\nAmy Ito   0:12\nTwo left\n"
        "Until 10:00\nthen.\n\nVans hat die Transkription beendet\n",
        ["Amy Ito|When? Say 9:30", "Vans|9:30", "Amy Ito|Two left Until 10:00 then."],
    ),
    "slack": (
        "Amy Ito :sunny:  9:01 AM\nGot a van? (edited)\n9:02\nOr a car at\n11:30\nor so\n"
        "3 replies\n\nYesterday\nVans  9:05 AM\njoined #hire.\nVans  9:06 AM\nTomorrow\n",
        ["Amy Ito|Got a van? Or a car at 11:30 or so", "Vans|Tomorrow"],
    ),
    "telegram": (
        "Amy, [Nov 7, 2023 at 4:20:05 PM]:\nMine:\nSeats: 3\nDoors: 5\nFuel: none\n\n"
        "Vans, [Nov 7, 2023 at 4:21:05 PM]:\n[In reply to Amy]\nGood.\n\n"
        "Vans, [Nov 7, 2023 at 4:22:05 PM]:\n[ Photo ]\n",
        ["Amy|Mine: Seats: 3 Doors: 5 Fuel: none", "Vans|Good."],
    ),
    "colons under headings": (
        "Amy  4:20 PM\nMine has\nSeats: 3\nDoors: 5\nFuel: none\n\nVans  4:21 PM\nGood.\n",
        ["Amy|Mine has Seats: 3 Doors: 5 Fuel: none", "Vans|Good."],
    ),
    "line": (
        "[LINE] Vansとのトーク履歴\n保存日時：2023/11/09 10:00\n\n2023/11/07(火)\n"
        '16:20\tAmy\t"Got a ""van""?\n\nSize: large"\n16:21\tVans\t[スタンプ]\n'
        "16:22\t\tVans unsent a message.\n\nWed, 08/11/2023\n9:00AM\tVans\tYes: two.\n",
        ['Amy|Got a "van"? Size: large', "Vans|Yes: two."],
    ),
    "qq": (
        "消息记录\n\n======\n消息分组:同事\n======\n消息对象:小林\n======\n\n"
        "2023-11-07 16:20:05 小林<lin@example.org>\n有车吗[图片]\n\n"
        "2023-11-07 16:20:30 系统消息(10000)\n对方已离线\n\n"
        "2023-11-07 16:21:05 车行(20001)\n[语音]\n\n2023-11-07 16:22:05 车行(20001)\n有[微笑]\n",
        ["小林<lin@example.org>|有车吗", "车行(20001)|有[微笑]"],
    ),
    "a log's events": (
        "[16:20] Amy: Got a van?\n[16:21] Transferred to hire\n[16:22] Vans: Yes.\nSeats: 3\n"
        "10:30 suits us\n*** Amy left ***\n",
        ["Amy|Got a van?", "Vans|Yes. Seats: 3 10:30 suits us"],
    ),
    "times that are said": (
        "7/11/2023 16:20\nAmy: When?\nVans:\n9:30\nAmy: Or?\nVans: One of these.\n10:00\n11:15\n"
        "Amy: Fine.\nVans: We shut at\n\n17:00\n",
        [
            *("Amy|When?", "Vans|9:30", "Amy|Or?", "Vans|One of these. 10:00 11:15"),
            *("Amy|Fine.", "Vans|We shut at 17:00"),
        ],
    ),
    "times that are not": (
        "9:01\nAmy: When?\n9:02\nVans: At\n9:30\n9:03\nAmy: Fine.\n",
        ["Amy|When?", "Vans|At 9:30", "Amy|Fine."],
    ),
    "a form above and within": (
        "Date: 7 November\nChannel: web\nSubject: Hire\nVans: Jo Park\n\nAmy: Here.\nPhone: 555\n"
        "Vans: Thanks.\nNote: bring it\nAmy: And mine.\nPhone: 556\nVans: Good.\nBoss: ok\n",
        [
            *("Amy|Here. Phone: 555", "Vans|Thanks. Note: bring it", "Amy|And mine. Phone: 556"),
            *("Vans|Good.", "Boss|ok"),
        ],
    ),
    "colons that name nobody": (
        "A: Listen.\nhere is the plan: rest.\n10:30 is fine\nhttp://x.example\nB: I know of two\n"
        "ways: left or right.\nA: Which?\n- Left: slow\nB: Right.\nAna de la Paz: Yes.",
        [
            "A|Listen. here is the plan: rest. 10:30 is fine http://x.example",
            *("B|I know of two ways: left or right.", "A|Which? - Left: slow", "B|Right."),
            "Ana de la Paz|Yes.",
        ],
    ),
    "a list is no page of lines": (
        "Vans: Prices.\n1. Red: 5\n2. Tan: 6\n3. Grey: 7\nAmy: Red.\nVans: Done.\nAmy: Bye.",
        ["Vans|Prices. 1. Red: 5 2. Tan: 6 3. Grey: 7", "Amy|Red.", "Vans|Done.", "Amy|Bye."],
    ),
    "a quiz is no hearing": (
        "Tutor: Try this.\nQ. Which is even?\nA. Three\nB. Four\nPupil: Four.",
        ["Tutor|Try this. Q. Which is even? A. Three B. Four", "Pupil|Four."],
    ),
    "问答": (
        "审判长：开始。\n问 你几点到的？\n答 九点。\n（休庭十分钟）\n"
        "第 2 页\n问 之后呢？\n答 回家了。",
        ["审判长|开始。", "问|你几点到的？", "答|九点。", "问|之后呢？", "答|回家了。"],
    ),
    "a question without an answer": (
        "THE COURT: Go on.\nQ. Did you pay?\nMs. Bell: I object.\nTHE COURT: Sustained.",
        ["THE COURT|Go on.", "Q|Did you pay?", "Ms. Bell|I object.", "THE COURT|Sustained."],
    ),
    "running headers": (
        "Q) Who\nPage 1\nKoss v. Lund\npaid?\nA) Me.\nPage 2\nKoss v. Lund\nQ) Why?",
        ["Q|Who paid?", "A|Me.", "Q|Why?"],
    ),
    "a by-line is no examination": (
        "Amy: One more thing,\nby the way:\nis it red?\nVans: Yes.",
        ["Amy|One more thing, by the way: is it red?", "Vans|Yes."],
    ),
    "a bot and reactions": (
        "Amy  9:01 AM\nHelp?\n:eyes:\n2\nVan Bot\nAPP  9:02 AM\nHere.\n"
        "front desk two  9:03 AM\nHi.",
        ["Amy|Help?", "Van Bot|Here.", "front desk two|Hi."],
    ),
    "one sender's form": (
        f"{ANDROID}Amy: Hi.\n{ANDROID}Amy: I need\nSeats: 3\nDoors: 5\n",
        ["Amy|Hi.", "Amy|I need Seats: 3 Doors: 5"],
    ),
    "any name in a meeting": (
        vtt("Amy: Hi.", "[Host] Jo: Hi.", "#1 fan of vans!: Hello.", "Amy: Bye."),
        ["Amy|Hi.", "[Host] Jo|Hi.", "#1 fan of vans!|Hello.", "Amy|Bye."],
    ),
    "timed questions": (
        "[9:01] Q. When?\n[9:02] A. It was\n8:30 or so.\n[9:03] THE COURT: Go on.",
        ["Q|When?", "A|It was 8:30 or so.", "THE COURT|Go on."],
    ),
    "from a terminal": (
        "```text\nAmy: Hi.\0\n\x1b[1;32mVans: Yes.\x1b[0m\n```",
        ["Amy|Hi.", "Vans|Yes."],
    ),
    "counted questions": (
        "Q1: Who?\nA1: Me.\nQ2: Why?\nA2: For fun.",
        ["Q|Who?", "A|Me.", "Q|Why?", "A|For fun."],
    ),
    "a turn between cues": (
        vtt("[Music]", "Is this on?", ">> HOST: Yes. >> GUEST: Good,", "very good.", ">> Hello?"),
        ["unknown|Is this on?", "HOST|Yes.", "GUEST|Good, very good.", "unknown|Hello?"],
    ),
    "dashes": (
        vtt("AMY: Ready?", "- Nearly.\n- VANS: Hurry."),
        ["AMY|Ready?", "unknown|Nearly.", "VANS|Hurry."],
    ),
    "a cue that alone has no name": (
        vtt("<v Amy>One.", "<v Amy>Two.", "Who is there?", "Vans: Me."),
        ["Amy|One.", "Amy|Two.", "unknown|Who is there?", "Vans|Me."],
    ),
    "odd names": (
        vtt("(Chair) Jo Park: Hi.", 'Al "Red" Ito: Hi.', "But then: no.", "1***789: Yes."),
        ["(Chair) Jo Park|Hi.", 'Al "Red" Ito|Hi. But then: no.', "1***789|Yes."],
    ),
    "blank lines within cues": (
        vtt("\nAmy: One\n \nand two.", " \nVans: Go A --> B.\n\nNOTE by hand", "Amy:\n\n42"),
        ["Amy|One and two.", "Vans|Go A --> B.", "Amy|42"],
    ),
    "subrip without blank lines": (
        "1\n-0:00:01,5 --> 0:00:02,0\nAmy: How many?\n2\n00:00:03.000 --> 00:00:04.000 X1:4\n"
        "Vans: About\n12\n3\n00:00:05,000 --> 00:00:06,000\n\nAmy: Good.\n\n4\n",
        ["Amy|How many?", "Vans|About 12", "Amy|Good."],
    ),
    "cues with identifiers": (
        "WEBVTT\n\nintro\n00:01.000 --> 00:02.000\n<v Amy>Hi.\n\nab-12/3-0\n"
        "00:03.000 --> 00:04.000\n\n<v Vans>Yes.\n00:05.000 --> 00:06.000\n<v Amy>Bye.\n",
        ["Amy|Hi.", "Vans|Yes.", "Amy|Bye."],
    ),
    "rolling": (
        vtt(" \nAMY: no<c> van</c>", "AMY: no van\n ", "AMY: no van\nno", "no\nno", "no\nVANS: ok"),
        ["AMY|no van no no", "VANS|ok"],
    ),
    "growing": (
        vtt("AMY: Got", "AMY: Got a", "AMY: Got a van?", "VANS: Yes."),
        ["AMY|Got a van?", "VANS|Yes."],
    ),
    "said twice": (
        vtt("Amy: No.", "Amy: No.", "Amy: No. Never.", "Vans: Well."),
        ["Amy|No.", "Amy|No.", "Amy|No. Never.", "Vans|Well."],
    ),
}


@pytest.mark.parametrize(("text", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_only_what_people_said_is_read_and_by_who_said_it(text, expected):
    assert turns_of(text) == expected


HEARING = """\
          IDA KOSS,
having been duly sworn, testified as follows:
          DIRECT EXAMINATION
BY MR. OKAFOR:
     Q{dot}Did you meet Peter
A. Lund that day?
     A{dot}I did. He had
12 crates.
          (Exhibit 4 was marked
          for identification.)
          MS. BELL:  I object.
          THE COURT:  Overruled.
     Q{dot}(By Mr. Okafor) When?
     A{dot}9:30.
          CROSS-EXAMINATION
BY MS. BELL:
     Q{dot}Are you sure?
     A{dot}Yes
(mostly).""".splitlines()


def paged(lines, number):
    pages = [lines[start : start + 7] for start in range(0, len(lines), 7)]
    return "\f".join(
        f"{page:>50}\n" + "".join(number(n, line) for n, line in enumerate(text, 1))
        for page, text in enumerate(pages, start=31)
    )


@pytest.mark.parametrize("dot", [". ", ".\t", "    ", ": "])
@pytest.mark.parametrize(
    "write",
    [
        "\n".join,
        lambda lines: "".join(f"31:{n:02} {line}\n" for n, line in enumerate(lines, start=1)),
        lambda lines: paged(lines, lambda _, line: f"{line}\n"),
        lambda lines: paged(lines, lambda n, line: f"{n:>2}  {line}\n\n"),
        lambda lines: paged(
            lines, lambda n, line: f"{n} {line}   10:0{n}:00\n" + "Acme\n" * (n > 6)
        ),
    ],
)
def test_a_hearing_is_read_without_the_reporters_numbers_and_notes(write, dot):
    assert turns_of(write([line.format(dot=dot) for line in HEARING])) == [
        *("Q|Did you meet Peter A. Lund that day?", "A|I did. He had 12 crates."),
        *("MS. BELL|I object.", "THE COURT|Overruled.", "Q|When?", "A|9:30."),
        *("Q|Are you sure?", "A|Yes (mostly)."),
    ]


def test_what_is_left_out_of_a_folder_is_counted_and_named(read, capsys):
    chat = f"{ANDROID}Amy: Hi.\n{ANDROID}Bo left\n{ANDROID}Vans: <Media omitted>\n"
    files = {f"{name}.txt": chat for name in "abcd"} | {"e.txt": "", "f.txt": f"{ANDROID}Bo left"}
    assert list(read(files)) == list("abcd")
    notices = capsys.readouterr().err
    assert "left out 5 lines that nobody said: a, line 2 ('Bo left'); b, line 2" in notices
    assert "; and 2 more" in notices and "left out 4 placeholders" in notices
    assert "left out 2 files in which nothing is said: e; f" in notices


def test_a_speaker_of_one_turn_is_named(read, capsys):
    read({"t.txt": "A: Hi.\nB: Yes.\nColour: Red\nA: Good.\nB: Bye."})
    assert "1 speaker never spoke twice: Colour" in capsys.readouterr().err


def test_a_long_cover_page_does_not_hide_the_turns(read):
    assert read({"t.txt": "Of counsel\n" * 60 + "Q. Who?\nA. Me."}) == {
        "t": [("Q", "Who?"), ("A", "Me.")]
    }


@pytest.mark.parametrize("name", ["+44 7700 900123", "138****8000", "@amy", "🌸Amy", "患者1"])
def test_a_name_need_not_be_a_word(read, name):
    text = f"\u200e5/3/24, 10:03 AM - {name}:5 days\nDesk: Yes.\n{name}: Good."
    assert read({"t.txt": text})["t"] == [(name, "5 days"), ("Desk", "Yes."), (name, "Good.")]


def test_a_sentence_may_run_over_several_cues(read):
    texts = "<v A>Is it", "<v A>open today,", "<v A>Sir?", "<v A>Hello? <v B>Yes,", "it is."
    captions = "WEBVTT\n" + "".join(cue(n, text) for n, text in enumerate(texts))
    expected = [("A", "Is it open today, Sir?"), ("A", "Hello?"), ("B", "Yes, it is.")]
    assert read({"t.vtt": captions}) == {"t": expected}


REFUSED = {
    "nameless cues": ({"c.vtt": "WEBVTT\n" + cue(1, "Hello.")}, "names no speaker"),
    "a stray colon": (
        {"c.vtt": vtt("Hello.", "Yes?", "Problem: it is flat.", "Oh.")},
        "names no speaker",
    ),
    "times and no colons": ({"c.txt": "9:01 Amy Hi all\n9:02 Bo Yes\n9:03 Amy Ok"}, "nor speakers"),
    "only arrows": ({"c.vtt": vtt(">> Hello.", ">> Yes?")}, "names no speaker"),
    "a video's times": ({"c.txt": "0:00\nhello all\n0:03\nwelcome\n0:05\nso"}, "nor speakers"),
    "prose with a colon": ({"c.txt": "It rained.\n" * 5 + "Then: sun.\n"}, "nor speakers"),
    "only events": ({"c.txt": f"{ANDROID}Amy left\n"}, "is empty"),
    "several chats": ({"c.txt": "消息对象:甲\n甲：好\n消息对象:乙\n乙：好"}, "several of QQ's"),
    "too long": (
        {"c.txt": f"A: {'Hi' * 500}\n" * (MAX_LINE // 1000)},
        "keep one conversation a file",
    ),
    "broken cue": (
        {"c.vtt": "WEBVTT\n" + cue(1, "A: Hi") + "\n2\n00:00:02.000 --> soon\nB: Yo"},
        "line 8: this cue",
    ),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_the_true_cause_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)
