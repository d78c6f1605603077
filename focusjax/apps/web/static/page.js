// Handles typing, completing, pasting and editing in the text box, and joins the other modules.
import { $, call, inputOf, keep, latestOnly, lead, offer, recall, run } from "./basics.js";
import * as blanks from "./blanks.js";
import * as conversation from "./conversation.js";
import * as suggestions from "./suggestions.js";
import { showUsage } from "./usage.js";

const { goTo, newTurn, turns } = conversation;
const NAMED = /^\s*([^:：\n]{1,30}?)\s*(?:：|(?<!\d):(?!\/)|:(?![\d/]))\s*(.*)$/;
const DEBOUNCE_MS = 80;
const READ_AHEAD_MS = 400;
const DRAFT = `draft ${lead}`;
const EDIT = `edit ${lead}`;
const IN_COMPOSITION = 229; // Safari gives this code to the Enter that ends a composition.
const speakers = [...(run.other_speakers.length ? run.other_speakers : [run.lead ? "other" : "post"]), lead];
const askToComplete = latestOnly();
const readAhead = latestOnly();
let editing = null; // During an edit it is { draft, text, place }, where `draft` was in the box before.
let completed = 0; // So many characters of the draft came from completions.
let timer;

// The draft

function draft() {
  return { speaker: $("speaker").value, text: $("text").value, focus: $("label").value || null };
}

function compose({ speaker, text, focus }) {
  offer($("speaker"), [...new Set([...speakers, ...turns().map((turn) => turn.speaker), speaker])]);
  [$("speaker").value, $("text").value, $("label").value] = [speaker, text, focus ?? ""];
  $("text").focus();
  showDraft();
}

function emptyDraft() {
  // Whoever answered the lead is likeliest to do so again, and a lookup never does.
  const answersLead = (turn, place, all) => turn.speaker !== lead && (!place || all[place - 1].speaker === lead);
  return { speaker: turns().findLast(answersLead)?.speaker ?? speakers[0], text: "" };
}

function showDraft() {
  const { speaker, text } = draft();
  const [typed, ghost] = [$("typed").textContent, $("ghost").textContent];
  const isLead = speaker === lead;
  $("label").hidden = !isLead || !run.lead || !run.focuses.length;
  $("write").hidden = isLead || !turns().length;
  $("editing").hidden = !editing;
  $("remove").hidden = editing?.place === undefined;
  $("editing").firstElementChild.textContent = $("remove").hidden ? `Editing a reply of ${speaker}` : `Changing turn ${editing.place + 1}`;
  $("add").textContent = $("remove").hidden ? "Add" : "Save";
  $("typed").textContent = text;
  blanks.show(isLead);
  const followsGhost = isLead && text.startsWith(typed) && (typed + ghost).startsWith(text);
  showGhost(text && followsGhost ? (typed + ghost).slice(text.length) : "");
  keep(DRAFT, draftToKeep());
  keep(EDIT, editing && { editing, draft: draft() });
  if (!text) completed = 0;

  askToComplete(null);
  clearTimeout(timer);
  if (isLead && text && !$("ghost").textContent && $("blanks").hidden) timer = setTimeout(complete, DEBOUNCE_MS);
  else if (!isLead && text.trim() && !editing && run.reads_ahead) timer = setTimeout(sendAhead, READ_AHEAD_MS);
}

// The model reads a turn while it is typed, so that only its last words are left when it is added.
function sendAhead() {
  readAhead("api/prefill", inputOf([...turns(), draft()])).catch(() => {});
}

// Completing

async function complete() {
  const before = turns().slice(0, editing?.place);
  if (!before.length) return;
  const asked = askToComplete("api/complete", { ...inputOf(before), prefix: $("text").value });
  showGhost((await asked.catch(() => null))?.completion ?? ""); // Typing goes on if it fails.
}

function showGhost(text) {
  $("ghost").textContent = text;
  $("take").hidden = !text;
}

// Unlike a new value, an inserted text can be undone with Ctrl+Z.
function insert(text) {
  $("text").focus();
  document.execCommand("insertText", false, text);
}

function takeGhost() {
  const { length } = $("text").value;
  completed += $("ghost").textContent.length;
  $("text").setSelectionRange(length, length);
  insert($("ghost").textContent);
}

// Editing

function draftToKeep() {
  const isRewritten = editing && !editing.draft.text && $("text").value !== editing.text;
  return !editing || isRewritten ? draft() : editing.draft;
}

function edit(turn, place) {
  editing = { draft: draftToKeep(), text: turn.text, place };
  compose(turn);
  if (turn.speaker === lead) blanks.selectNext();
  // The rows of an edit take room from the turns, and the one that is answered must stay in view.
  $("turns").children[place ?? turns().length - 1]?.scrollIntoView({ block: "nearest" });
}

function stopEditing() {
  const before = editing?.draft ?? draft();
  editing = null;
  compose(before.text ? before : emptyDraft());
}

// Adding

function knownSpeaker(name) {
  return [...$("speaker").options].find(({ value }) => value.toLowerCase() === name.toLowerCase())?.value;
}

// Returns the turns of a transcript, which the server reads as `train` does, or else null.
async function transcript(text) {
  const found = await call("api/transcript", { text }).catch((error) => {
    if (error.status !== 422) $("problem").textContent = error.message;
    return [];
  });
  if (found.length < 2 && !(found.length && knownSpeaker(found[0].speaker) && NAMED.test(text.trim().split("\n")[0]))) return null;
  return found.map(({ speaker, text }) => newTurn(knownSpeaker(speaker) ?? speaker, text));
}

const offered = () => ({ shown: suggestions.onView(), completed });

async function add(event) {
  event.preventDefault();
  const { speaker, focus, text: typed } = draft();
  const text = typed.trim().replace(/\s+/g, " ");
  const place = editing?.place;
  if (!text) return;
  const pastedTurns = !editing && typed.trim().includes("\n") && (await transcript(typed));
  if ($("text").value !== typed || (speaker === lead && !pastedTurns && blanks.selectOpen())) return;
  const turn = newTurn(speaker, text, (speaker === lead && focus) || null, offered());
  $("text").value = "";
  stopEditing();
  if (place === undefined) goTo([...turns(), ...(pastedTurns || [turn])]);
  else conversation.change(place, turn);
}

function pickNamedSpeaker() {
  const [, name = "", text] = $("text").value.match(NAMED) ?? [];
  if (knownSpeaker(name)) compose({ ...draft(), speaker: knownSpeaker(name), text });
  else showDraft();
}

function afterChange() {
  if (editing) editing.draft = draftToKeep();
  stopEditing();
  suggestions.startAgain();
}

Object.assign(conversation.events, { changed: afterChange, picked: (place) => edit(turns()[place], place), saved: showUsage });
Object.assign(suggestions.events, {
  used({ text, focus }) {
    if (text.includes(blanks.BLANK)) edit({ speaker: lead, text, focus });
    else goTo([...turns(), newTurn(lead, text, focus, offered())]);
  },
  edited: ({ text, focus }) => edit({ speaker: lead, text, focus }),
});

$("composer").onsubmit = add;
$("speaker").onchange = $("label").onchange = showDraft;
$("focus").addEventListener("change", () => ($("label").value = $("focus").value));
$("write").onclick = () => compose({ ...draft(), speaker: lead, focus: $("focus").value });
$("take").onclick = takeGhost;
$("cancel").onclick = stopEditing;
$("remove").onclick = () => {
  const { place } = editing;
  stopEditing();
  conversation.remove(place);
};
$("undo").onclick = conversation.undo;
$("new").onclick = () => goTo([], true);
$("download").onclick = conversation.download;
$("text").oninput = (event) => (event.isComposing ? showDraft() : pickNamedSpeaker());
$("text").addEventListener("compositionend", pickNamedSpeaker);
$("text").onpaste = async (event) => {
  const text = event.clipboardData.getData("text/plain");
  if (editing || !/[\r\n]/.test(text)) return;
  event.preventDefault();
  const pastedTurns = await transcript(text);
  if (pastedTurns) goTo([...turns(), ...pastedTurns]);
  else insert(text);
};
$("text").onkeydown = (event) => {
  if (event.isComposing || event.keyCode === IN_COMPOSITION || event.shiftKey) return;
  if (event.key === "Enter") add(event);
  else if (event.key === "Tab" && !$("blanks").hidden && blanks.hasAnother()) event.preventDefault(), blanks.selectNext();
  else if (event.key === "Tab" && $("ghost").textContent) event.preventDefault(), takeGhost();
  else if (event.key === "Escape" && !editing) showGhost("");
};
document.onkeydown = (event) => void (event.key === "Escape" && editing && !event.isComposing && stopEditing());

$("run").textContent = `${run.name} (${run.model}), for ${lead}`;
offer($("label"), run.focuses, "No focus");
conversation.show();
editing = recall(EDIT)?.editing ?? null;
compose(recall(EDIT)?.draft ?? recall(DRAFT, emptyDraft()));
suggestions.startAgain();
conversation.send();
