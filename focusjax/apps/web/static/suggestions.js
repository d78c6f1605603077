// Shows the suggestions, and a heat map of their attention on the input.
import { $, call, element, fromTemplate, inputOf, latestOnly, lead, offer, run } from "./basics.js";
import { remember } from "./blanks.js";
import { markCut, turns } from "./conversation.js";

const COPIED = 0.5; // A word is marked if copying gave more than this of its probability.
const MAX_SHOWN = 9; // Further replies of a model's own are mostly garbled.
const ask = latestOnly();
const steering = new Set();
let [shown, weak] = [[], []];
let unsteered = ""; // These are the texts of the suggestions without steering.

export const events = { used() {}, edited() {} };

export const onView = () => shown.map(({ text, focus }) => ({ text, focus }));

export function startAgain() {
  steering.clear();
  if (!turns().length) remember([]);
  $("focus").value = "";
  showInput([]);
  suggest(turns().length > 0 && turns().at(-1).speaker !== lead);
}

function suggest(isWanted = true) {
  [shown, weak] = [[], []];
  show();
  ask(null);
  $("suggestions").ariaBusy = false;
  $("problem").textContent = "";
  $("retry").hidden = true;
  if (isWanted && inputOf(turns()).post !== "" && turns().length) fetchSuggestions(false);
  else $("waiting").textContent = turns().length ? "" : "Suggestions appear after another speaker's turn.";
}

// With `isMore`, weak suggestions are shown too.
async function fetchSuggestions(isMore) {
  const question = { focus: $("focus").value || null, dwell_on: [...steering], shown: shown.map((candidate) => candidate.text) };
  $("suggestions").ariaBusy = true;
  $("retry").hidden = true;
  $("problem").textContent = "";
  $("waiting").textContent = shown.length ? "" : "Thinking…";
  const earlier = shown;
  const take = ({ input, cut, candidates, values }) => {
    remember(values ?? []);
    weak = isMore ? [] : candidates.filter(isWeak);
    shown = [...earlier, ...candidates.filter((candidate) => !weak.includes(candidate))];
    if (candidates.length) showInput(input), markCut(cut ?? []);
    show(isMore);
  };
  try {
    const { candidates } = await ask("api/suggest", { ...inputOf(turns()), ...question, explain: true }, take);
    if (run.approved) call("api/run").then(showSheet, () => {}); // It may have been edited.
    $("waiting").textContent = remarkOn(candidates, isMore);
  } catch (error) {
    $("waiting").textContent = "";
    $("problem").textContent = error.message;
    Object.assign($("retry"), { hidden: false, onclick: () => fetchSuggestions(isMore) });
  }
  $("suggestions").ariaBusy = false;
}

function remarkOn(candidates, isMore) {
  const texts = candidates.map((candidate) => candidate.text).join("\n");
  if (!isMore && !steering.size) unsteered = texts;
  if (!shown.length && weak.length) return "No suggestion is good enough.";
  if (!shown.length) return run.approved ? "No approved reply fits." : "The model found no reply that it may suggest.";
  if (!candidates.length) return "There are no more.";
  return !isMore && steering.size && texts === unsteered ? "Steering by that word changed nothing." : "";
}

function showSheet({ approved }) {
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  $("approved").hidden = false;
  $("approved").textContent = `Approved replies only: ${counted(approved.rows, "row")}, ${counted(approved.triggers, "trigger")}`;
}

function more() {
  if (!weak.length) return fetchSuggestions(true);
  [shown, weak] = [[...shown, ...weak], []];
  show(true);
}

function isWeak(candidate) {
  return candidate.confidence < run.weak_below;
}

function show(toTheEnd = false) {
  $("waiting").textContent = "";
  $("suggestions").replaceChildren(...shown.map(suggestionItem));
  $("suggestions").scrollTop = toTheEnd ? $("suggestions").scrollHeight : 0;
  $("more").hidden = !turns().length || shown.length >= (run.approved ? 100 : MAX_SHOWN);
  $("more").textContent = weak.length ? `Show ${weak.length} weak` : shown.length ? "More" : "Suggest";
  $("about-copies").hidden = !shown.some((candidate) => candidate.words.some((word) => word.copied > COPIED));
  $("turns").scrollTop = $("turns").scrollHeight;
  showAttention($("suggestions").firstChild, shown[0]?.attention ?? []);
}

function spaceBefore(word) {
  return word.text.startsWith(" ") ? " " : "";
}

function suggestionItem(candidate) {
  const item = fromTemplate("suggestion");
  const { focus, focus_words, probability, confidence, score } = candidate;
  item.classList.toggle("weak", isWeak(candidate));
  item.querySelector("b").textContent = [focus, focus_words?.join(", ")].filter(Boolean).join(" · ");
  item.querySelector(".probability").textContent = focus ? `(focus ${Math.round(100 * probability)}% likely)` : "";
  item.querySelector(".confidence").textContent = score === null ? "a trigger phrase was said" : `confidence ${confidence?.toFixed(2)}`;
  for (const word of candidate.words) {
    const span = element("span", word.text.trim(), word.copied > COPIED ? "copied" : "");
    item.querySelector("p").append(spaceBefore(word), span);
  }
  item.querySelector(".use").onclick = () => events.used(candidate);
  item.querySelector(".edit").onclick = () => events.edited(candidate);
  for (const event of ["pointerenter", "focusin"]) {
    item.addEventListener(event, () => showAttention(item, candidate.attention));
  }
  return item;
}

// The heat map

function wordButtons() {
  return [...$("input").querySelectorAll("button")];
}

function showInput(words) {
  const focused = wordButtons().indexOf(document.activeElement);
  $("reading").hidden = !words.length;
  $("about-marks").hidden = !words.some((word) => word.is_mark);
  $("input").replaceChildren(...words.flatMap((word) => [spaceBefore(word), wordElement(word)]));
  const stop = wordButtons()[Math.max(focused, 0)]; // Tab stops once, and the arrows move on.
  if (stop) stop.tabIndex = 0;
  if (focused >= 0) stop?.focus();
}

function wordElement(word) {
  const text = word.text.trim();
  if (word.is_mark) return element("span", text, "note");
  const key = text.toLowerCase();
  const onclick = () => {
    if (!steering.delete(key)) steering.add(key);
    suggest();
  };
  return Object.assign(element("button", text), { tabIndex: -1, ariaPressed: steering.has(key), onclick });
}

function showAttention(item, attention) {
  for (const each of $("suggestions").children) each.classList.toggle("shown", each === item);
  const most = Math.max(...attention, 1e-9);
  [...$("input").children].forEach((word, place) => {
    word.style.setProperty("--heat", `${(100 * (attention[place] ?? 0)) / most}%`);
    word.title = `${Math.round(100 * (attention[place] ?? 0))}% of the attention`;
  });
}

if (run.approved) showSheet(run);
offer($("focus"), run.focuses, "Any focus");
$("focus").hidden = !run.focuses.length;
$("focus").addEventListener("change", () => suggest());
$("more").onclick = more;
$("input").onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const buttons = wordButtons();
  if (step) buttons.at((buttons.indexOf(event.target) + step) % buttons.length).focus();
};
