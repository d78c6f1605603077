// Text reaches the page through textContent and text nodes alone, never as HTML.
const $ = (id) => document.getElementById(id);
const COPIED = 0.5; // of a word's probability
const NO_ANSWER = { input: [], candidates: [] };

const run = await call("api/run").catch(complain);
const lead = run.lead ?? "reply";
const others = run.other_speakers.length ? run.other_speakers : [run.lead ? "other" : "post"];
const steering = new Set();
let turns = [];
let other = others[0]; // the last of them to speak
let asked = 0; // a late answer to an earlier question is dropped

async function call(route, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(route, body && { method: "POST", headers, body: JSON.stringify(body) });
  if (response.status >= 500) throw new Error("The server failed; its terminal says why.");
  if (!response.ok) throw new Error((await response.json()).detail);
  return response.status === 204 ? null : response.json();
}

function complain(error) {
  $("problem").textContent = error instanceof TypeError ? "The server does not answer." : error.message;
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function fromTemplate(id) {
  return $(id).content.firstElementChild.cloneNode(true);
}

function spaceBefore(word) {
  return word.text.startsWith(" ") ? " " : "";
}

function lastHeard() {
  return turns.findLast((turn) => turn.speaker !== lead);
}

function history() {
  if (!run.lead) return { post: lastHeard().text };
  return { turns: turns.map(({ speaker, text }) => ({ speaker, text })) };
}

// The conversation

function say(speaker, text, focus) {
  if (speaker !== lead) other = speaker;
  else if (run.records_choices && $("record").checked && lastHeard()) {
    call("api/choices", { ...history(), text, focus }).catch(complain);
  }
  goTo([...turns, { speaker, text, focus }]);
}

function goTo(next) {
  turns = next;
  steering.clear();
  $("focus").value = "";
  $("turns").replaceChildren(...turns.map(turnItem));
  compose(other, "", null);
  showAnswer(NO_ANSWER);
  suggest();
}

function turnItem({ speaker, text, focus }) {
  const item = fromTemplate("turn");
  item.classList.toggle("lead", speaker === lead);
  item.querySelector("b").textContent = focus ? `${speaker} · ${focus}` : speaker;
  item.querySelector("span").textContent = text;
  return item;
}

function compose(speaker, text, focus) {
  $("speaker").value = speaker;
  $("label").value = focus ?? "";
  $("text").value = text;
  showLabel();
  $("text").focus();
}

function showLabel() {
  $("label").hidden = $("speaker").value !== run.lead || !run.focuses.length;
}

// The suggestions

async function suggest() {
  const mine = ++asked;
  const wanted = lastHeard() !== undefined && (turns.at(-1).speaker !== lead || $("focus").value !== "");
  $("suggestions").ariaBusy = wanted;
  $("problem").textContent = "";
  if (!wanted) return showAnswer(NO_ANSWER);
  try {
    const question = { ...history(), focus: $("focus").value || null, dwell_on: [...steering] };
    const answer = await call("api/suggest", question);
    if (mine === asked) showAnswer(answer);
  } catch (error) {
    if (mine === asked) complain(error);
  }
  if (mine === asked) $("suggestions").ariaBusy = false;
}

function showAnswer({ input, candidates }) {
  $("waiting").hidden = candidates.length > 0;
  $("reading").hidden = !candidates.length;
  showInput(input);
  $("suggestions").replaceChildren(...candidates.map(suggestionItem));
  if (candidates.length) showAttention($("suggestions").firstChild, candidates[0]);
}

function suggestionItem(candidate) {
  const item = fromTemplate("suggestion");
  const heading = [candidate.focus, candidate.focus_words?.join(", ")].filter(Boolean).join(" · ");
  item.firstElementChild.hidden = !heading;
  item.querySelector("b").textContent = heading;
  item.querySelector("meter").hidden = item.querySelector(".probability").hidden = !candidate.focus;
  item.querySelector("meter").value = candidate.probability ?? 0;
  item.querySelector(".probability").textContent = `${Math.round(100 * candidate.probability)}%`;
  for (const word of candidate.words) {
    const shown = element("span", word.text.trim(), word.copied > COPIED ? "copied" : "");
    item.querySelector("p").append(spaceBefore(word), shown);
  }
  item.querySelector(".use").onclick = () => say(lead, candidate.text, candidate.focus);
  item.querySelector(".edit").onclick = () => compose(lead, candidate.text, candidate.focus);
  for (const event of ["pointerenter", "focusin"]) {
    item.addEventListener(event, () => showAttention(item, candidate));
  }
  return item;
}

// The heat map

function wordButtons() {
  return [...$("input").querySelectorAll("button")];
}

function showInput(words) {
  const focused = wordButtons().indexOf(document.activeElement);
  $("input").replaceChildren(...words.flatMap((word) => [spaceBefore(word), wordElement(word)]));
  const stop = wordButtons()[Math.max(focused, 0)]; // one stop for the Tab key, then the arrows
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

function showAttention(item, { attention }) {
  for (const each of $("suggestions").children) each.classList.toggle("shown", each === item);
  const most = Math.max(...attention);
  [...$("input").children].forEach((word, place) => {
    word.style.setProperty("--heat", `${(100 * attention[place]) / most}%`);
    word.title = `${Math.round(100 * attention[place])}% of the attention`;
  });
}

// The controls

function offer(select, names, none) {
  const first = none ? [new Option(none, "")] : [];
  select.replaceChildren(...first, ...names.map((name) => new Option(name, name)));
}

$("run").textContent = `${run.name} (${run.model}), for ${lead}`;
offer($("speaker"), [...others, lead]);
offer($("label"), run.focuses, "No focus");
offer($("focus"), run.focuses, "The likeliest focuses");
$("focus").hidden = !run.focuses.length;
$("recording").hidden = !run.records_choices;

$("speaker").onchange = showLabel;
$("focus").onchange = suggest;
$("undo").onclick = () => goTo(turns.slice(0, -1));
$("new").onclick = () => goTo([]);
$("composer").onsubmit = (event) => {
  event.preventDefault();
  const [speaker, text] = [$("speaker").value, $("text").value.trim()];
  if (text) say(speaker, text, (speaker === lead && $("label").value) || null);
};
$("input").onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const buttons = wordButtons();
  if (step) buttons.at((buttons.indexOf(event.target) + step) % buttons.length).focus();
};
