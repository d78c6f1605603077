// Moves between the blanks of a reply in the text box, and offers the conversation's values.
import { $, element } from "./basics.js";

export const BLANK = "___";
const MAX_OFFERED = 8;
let values = [];

export function remember(latest) {
  values = latest.slice(0, MAX_OFFERED);
}

// Selects the blank after the caret, or else the first, so that typing replaces it.
export function selectNext() {
  const { value, selectionEnd } = $("text");
  const after = value.indexOf(BLANK, selectionEnd);
  const start = after < 0 ? value.indexOf(BLANK) : after;
  if (start < 0) return false;
  $("text").focus();
  $("text").setSelectionRange(start, start + BLANK.length);
  return true;
}

export function isSelected() {
  const { value, selectionStart, selectionEnd } = $("text");
  return value.slice(selectionStart, selectionEnd) === BLANK;
}

// Selects a blank unless one is selected, and tells whether there is any.
export function selectOpen() {
  return isSelected() || selectNext();
}

// Tells whether Tab has a blank to move to. From the last one it goes on to the values.
export function hasAnother() {
  const { value, selectionEnd } = $("text");
  return isSelected() ? value.includes(BLANK, selectionEnd) : value.includes(BLANK);
}

function fill(value) {
  selectOpen();
  $("text").setRangeText(value, $("text").selectionStart, $("text").selectionEnd, "end");
  $("text").dispatchEvent(new Event("input"));
  $("text").focus();
  selectNext();
}

export function show(isReply) {
  $("blanks").hidden = !(isReply && $("text").value.includes(BLANK));
  const buttons = values.map((value) =>
    Object.assign(element("button", value), { type: "button", onclick: () => fill(value) }),
  );
  $("blanks").replaceChildren(element("span", `Fill each ${BLANK} first. Tab moves to the next.`, "note"), ...buttons);
}
