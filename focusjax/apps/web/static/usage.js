// Shows the shares of the recorded replies that were taken, edited or passed over.
import { $, call, element, run } from "./basics.js";

const COLUMNS = { taken: "taken", edited: "edited", passed_over: "passed over", none_shown: "none shown" };

const percent = (part, whole) => `${Math.round((100 * part) / (whole || 1))}%`;

function row(name, texts, tag = "td") {
  const line = document.createElement("tr");
  line.append(Object.assign(element("th", name), { scope: "row" }), ...texts.map((text) => element(tag, text)));
  return line;
}

function tallyRow([name, tally]) {
  const shares = Object.keys(COLUMNS).map((key) => percent(tally[key], tally.replies));
  return row(name, [tally.replies, ...shares, percent(tally.saved, tally.characters)]);
}

export async function showUsage() {
  const usage = $("usage").open && (await call("api/usage").catch(() => null));
  if (!usage) return;
  const tallies = [["all", usage.total], ...Object.entries(usage.by_focus), ...Object.entries(usage.by_week)];
  const headings = row("", ["replies", ...Object.values(COLUMNS), "typing saved"], "th");
  $("usage").querySelector("table").replaceChildren(headings, ...tallies.map(tallyRow));
}

$("usage").hidden = !run.records_choices;
$("usage").ontoggle = showUsage;
