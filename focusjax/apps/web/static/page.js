// Handles typing, completing, pasting and editing in the text box, and joins the other modules.
import { $, inputOf, keep, latestOnly, lead, offer, recall, run } from "./basics.js";
import * as blanks from "./blanks.js";
import * as conversation from "./conversation.js";
import * as suggestions from "./suggestions.js";

const { goTo, newTurn, turns } = conversation;
const NAMED = /^\s*([^:：\n]{1,30}?)\s*(?:：|(?<!\d):(?!\/)|:(?![\d/]))\s*(.*)$/;
const DEBOUNCE_MS = 80;
const DRAFT = `draft ${run.name}`;
const speakers = [...(run.other_speakers.length ? run.other_speakers : [run.lead ? "other" : "post"]), lead];
const askToComplete = latestOnly();
let editing = null; // During an edit it is { draft, text, place }, where `draft` was in the box before.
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
  const known = $("typed").textContent + $("ghost").textContent;
  const isLead = speaker === lead;
  $("label").hidden = !isLead || !run.lead || !run.focuses.length;
  $("write").hidden = isLead || !turns().length;
  $("editing").hidden = !editing;
  $("remove").hidden = editing?.place === undefined;
  $("editing").firstElementChild.textContent = $("remove").hidden ? `Editing a reply of ${speaker}` : `Changing turn ${editing.place + 1}`;
  $("add").textContent = $("remove").hidden ? "Add" : "Save";
  $("typed").textContent = text;
  blanks.show(isLead);
  showGhost(isLead && text && $("ghost").textContent && known.startsWith(text) ? known.slice(text.length) : "");
  keep(DRAFT, draftToKeep());

  askToComplete(null);
  clearTimeout(timer);
  if (isLead && text && !$("ghost").textContent && $("blanks").hidden) timer = setTimeout(complete, DEBOUNCE_MS);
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

function takeGhost() {
  compose({ ...draft(), text: $("text").value + $("ghost").textContent });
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

// Parses lines of "name: text" as turns, or returns null. Any other line continues a turn.
function transcript(text) {
  const lines = text.split(/\r\n|\r|\n/).filter((line) => line.trim());
  const names = lines.map((line) => line.match(NAMED)?.[1]);
  const isName = (name) => name && (knownSpeaker(name) || names.indexOf(name) !== names.lastIndexOf(name) || names.every(Boolean));
  if (!isName(names[0]) || names.filter(isName).length < 2) return null;
  const found = [];
  lines.forEach((line, place) => {
    if (isName(names[place])) found.push([knownSpeaker(names[place]) ?? names[place], line.match(NAMED)[2]]);
    else found.at(-1)[1] += ` ${line}`;
  });
  return found.filter(([, words]) => words.trim()).map(([speaker, words]) => newTurn(speaker, words.trim()));
}

function add(event) {
  event.preventDefault();
  const { speaker, focus } = draft();
  const text = $("text").value.trim().replace(/\s+/g, " ");
  const place = editing?.place;
  const pastedTurns = transcript($("text").value);
  if (!text) return;
  if (speaker === lead && !pastedTurns && blanks.selectOpen()) return;
  const turn = newTurn(speaker, text, (speaker === lead && focus) || null, true);
  $("text").value = "";
  stopEditing();
  if (place === undefined) goTo([...turns(), ...(pastedTurns ?? [turn])]);
  else conversation.change(place, turn);
}

function afterChange() {
  if (editing) editing.draft = draftToKeep();
  stopEditing();
  suggestions.startAgain();
}

Object.assign(conversation.events, { changed: afterChange, picked: (place) => edit(turns()[place], place) });
Object.assign(suggestions.events, {
  used({ text, focus }) {
    if (text.includes(blanks.BLANK)) edit({ speaker: lead, text, focus });
    else goTo([...turns(), newTurn(lead, text, focus, true)]);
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
  goTo(turns().toSpliced(place, 1));
};
$("undo").onclick = conversation.undo;
$("new").onclick = () => goTo([], true);
$("download").onclick = conversation.download;
$("text").oninput = (event) => {
  const [, name = "", text] = $("text").value.match(NAMED) ?? [];
  if (editing && editing.place === undefined && !$("text").value) stopEditing();
  else if (knownSpeaker(name) && !event.isComposing) compose({ ...draft(), speaker: knownSpeaker(name), text });
  else showDraft();
};
$("text").onpaste = (event) => {
  const pastedTurns = !editing && transcript(event.clipboardData.getData("text/plain"));
  if (pastedTurns) event.preventDefault(), goTo([...turns(), ...pastedTurns]);
};
$("text").onkeydown = (event) => {
  if (event.isComposing || event.shiftKey) return;
  if (event.key === "Enter") add(event);
  else if (event.key === "Tab" && !$("blanks").hidden && blanks.hasAnother()) event.preventDefault(), blanks.selectNext();
  else if (event.key === "Tab" && $("ghost").textContent) event.preventDefault(), takeGhost();
  else if (event.key === "Escape" && !editing) showGhost("");
};
document.onkeydown = (event) => void (event.key === "Escape" && editing && !event.isComposing && stopEditing());

$("run").textContent = `${run.name} (${run.model}), for ${lead}`;
offer($("label"), run.focuses, "No focus");
conversation.show();
compose(recall(DRAFT, emptyDraft()));
suggestions.startAgain();
conversation.send();
