// Holds the turns and their undo history, and keeps the record file in step with them.
// A turn is { speaker, text, focus }. One that is to be saved has an `id`. One that was added or
// changed while recording was paused is `private`, and stays so. `offered` has what was on view
// when a reply was written: the suggestions that were `shown`, and the characters `completed`.
import { $, call, fromTemplate, inputOf, keep, latestPosts, lead, recall, run } from "./basics.js";

const MAX_UNDO = 30;
const SECONDS_TO_RETRY = 3;
const KEY = `conversation ${lead}`; // It outlasts a change of the run.

// `outbox` holds the unsent changes by id. Each is a choice, or null to remove one.
const state = recall(KEY, { turns: [], earlier: [], outbox: {} });
let cut = [];
let failure = "";
let isSending = false;

export const events = { changed() {}, picked() {}, saved() {} };
export const turns = () => state.turns;

export function newTurn(speaker, text, focus, offered) {
  const turn = { speaker, text, focus };
  if (!run.records_choices) return turn;
  if (!$("record").checked) return { ...turn, private: true };
  if (!offered) return turn;
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  if (state.turns.some((earlier) => earlier.private)) offered = {}; // A suggestion can quote a private turn.
  return { ...turn, offered, id: [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("") };
}

// With `isNewConversation` a new conversation begins, and the old one's choices stay in the file.
export function goTo(next, isNewConversation = false) {
  state.earlier = [...state.earlier, { turns: state.turns, isNewConversation }].slice(-MAX_UNDO);
  setTurns(next, isNewConversation);
}

export function undo() {
  const last = state.earlier.pop() ?? { turns: state.turns.slice(0, -1) };
  setTurns(last.turns, last.isNewConversation);
}

function setTurns(next, isNewConversation) {
  const [before, after] = isNewConversation ? [{}, {}] : [state.turns, next].map(choicesOf);
  for (const id of Object.keys({ ...before, ...after })) {
    if (JSON.stringify(before[id]) !== JSON.stringify(after[id])) state.outbox[id] = after[id] ?? null;
  }
  state.turns = next;
  cut = [];
  keep(KEY, state);
  show();
  events.changed();
  send();
}

function choicesOf(all) {
  const choices = all.flatMap(({ id, speaker, text, focus, offered }, place) => {
    if (!id || speaker !== lead) return [];
    const before = all.slice(0, place);
    const choice = { id, text, focus, ...offered };
    if (run.lead) return [{ ...choice, ...inputOf(before.filter((turn) => !turn.private)) }];
    const posts = latestPosts(before);
    return posts.length && !posts.some((turn) => turn.private) ? [{ ...choice, ...inputOf(before) }] : [];
  });
  return Object.fromEntries(choices.map((choice) => [choice.id, choice]));
}

// The suggestions that were on view after a turn can quote what is taken out of it.
const withoutOffersAfter = (place) => state.turns.map((turn, at) => (at > place ? { ...turn, offered: {} } : turn));

export const remove = (place) => goTo(withoutOffersAfter(place).toSpliced(place, 1));

// A change in a pause takes the old wording out of the file, and puts nothing in its place.
export function change(place, turn) {
  const old = state.turns[place];
  const isPrivate = old.private || turn.private;
  goTo(withoutOffersAfter(place).with(place, { ...turn, id: isPrivate ? undefined : old.id, offered: old.offered, private: isPrivate }));
}

export async function send() {
  if (isSending || !run.records_choices) return;
  isSending = true;
  let problem = "";
  for (const [id, choice] of Object.entries(state.outbox)) {
    try {
      await (choice ? call("api/choices", choice) : call(`api/choices/${id}`, undefined, { method: "DELETE" }));
      if (state.outbox[id] === choice) delete state.outbox[id];
    } catch (error) {
      problem = error.message;
    }
  }
  isSending = false;
  failure = problem;
  keep(KEY, state);
  showNotes();
  events.saved();
  if (Object.keys(state.outbox).length) setTimeout(send, failure ? 1000 * SECONDS_TO_RETRY : 0);
}

export function show() {
  $("turns").replaceChildren(...state.turns.map(turnItem));
  $("undo").disabled = !state.earlier.length && !state.turns.length;
  $("new").disabled = $("download").disabled = !state.turns.length;
  showNotes();
}

export function markCut(places) {
  const last = state.turns.findLastIndex((turn) => turn.speaker !== lead);
  cut = run.lead ? places : places.map(() => last);
  showNotes();
}

function turnItem({ speaker, text, focus }, place) {
  const item = fromTemplate("turn");
  item.classList.toggle("lead", speaker === lead);
  item.querySelector("b").textContent = focus ? `${speaker} · ${focus}` : speaker;
  item.querySelector("span").textContent = text;
  item.querySelector("button").ariaLabel = `Change turn ${place + 1}`;
  item.querySelector("button").onclick = () => events.picked(place);
  return item;
}

function showNotes() {
  const choices = choicesOf(state.turns);
  state.turns.forEach((turn, place) => {
    const item = $("turns").children[place];
    const isWaiting = turn.id in state.outbox;
    const saved = choices[turn.id]?.turns?.length === 0 ? "an opening turn is not learnt" : "saved";
    const saving = isWaiting ? (failure ? "not saved yet" : "saving") : saved;
    const isUnknown = run.other_speakers.length && ![lead, ...run.other_speakers].includes(turn.speaker);
    const notes = [turn.private && "kept out of the file", choices[turn.id] && saving, isUnknown && "a speaker that the model does not know"];
    if (cut.includes(place)) notes.push("not read in full");
    item.classList.toggle("cut", cut.includes(place));
    item.querySelector("i").classList.toggle("failed", isWaiting && Boolean(failure));
    item.querySelector("i").textContent = notes.filter(Boolean).join(", ");
  });
  $("unsaved").textContent = failure && `The file is behind, and the page keeps trying: ${failure}`;
}

export function download() {
  const lines = state.turns.map(({ speaker, text }) => `${speaker}: ${text}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "text/plain;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: "conversation.txt" }).click();
}

$("recording").hidden = !run.records_choices;
// A pause holds in every tab, but only a tab's own box ends it there.
function showPause(isPaused = recall("paused") || Boolean(localStorage.getItem("paused"))) {
  keep("paused", isPaused);
  $("record").checked = !isPaused;
}

showPause();
window.onstorage = () => showPause();
$("record").onchange = () => {
  showPause(!$("record").checked);
  localStorage.setItem("paused", recall("paused") ? Date.now() : "");
};
window.onbeforeunload = (event) => void (failure && event.preventDefault());
