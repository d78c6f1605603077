// The server, this tab's memory, and elements. Text reaches the page as text, never as HTML.
export const $ = (id) => document.getElementById(id);

export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function fromTemplate(id) {
  return $(id).content.firstElementChild.cloneNode(true);
}

export function offer(select, names, none) {
  const first = none ? [new Option(none, "")] : [];
  select.replaceChildren(...first, ...names.map((name) => new Option(name, name)));
}

// It outlasts a reload, but not the tab, since others may use the computer.
export function recall(key, otherwise) {
  return JSON.parse(sessionStorage.getItem(key)) ?? otherwise;
}

export function keep(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    $("problem").textContent = "This is too much to keep through a reload; download it.";
  }
}

export async function call(route, body, options) {
  const headers = { "Content-Type": "application/json" };
  if (recall("token")) headers.Authorization = `Bearer ${recall("token")}`;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), ...options };
  const response = await fetch(route, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.detail ?? "The server failed; its terminal says why.";
  throw Object.assign(new Error(message), { status: response.status });
}

// A call that ends the one before it. The server then drops that, and it never settles.
export function latestOnly() {
  let controller;
  return (route, body) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    return new Promise((resolve, reject) => {
      const unlessEnded = (settle) => (value) => signal.aborted || settle(value);
      if (route) call(route, body, { signal }).then(unlessEnded(resolve), unlessEnded(reject));
    });
  };
}

async function askForToken() {
  $("login").hidden = false;
  $("token").focus();
  await new Promise((resolve) => ($("login").onsubmit = (event) => resolve(event.preventDefault())));
  keep("token", $("token").value.replace(/[^!-~]/g, ""));
  $("login").hidden = true;
}

async function openRun() {
  $("composer").inert = true;
  for (;;) {
    try {
      const found = await call("api/run");
      $("composer").inert = false;
      return found;
    } catch (error) {
      const isLocked = error.status === 401;
      $("problem").textContent = isLocked ? (recall("token") ? "That is not the token." : "") : error.message;
      await (isLocked ? askForToken() : new Promise((resolve) => setTimeout(resolve, 2000)));
    }
  }
}

export const run = await openRun();
export const lead = run.lead ?? "reply";

// The other speaker's latest turns in a row, which are one post to a run of posts.
export function latestPosts(turns) {
  const end = turns.findLastIndex((turn) => turn.speaker !== lead) + 1;
  return turns.slice(turns.slice(0, end).findLastIndex((turn) => turn.speaker === lead) + 1, end);
}

// What the model is given of these turns.
export function inputOf(turns) {
  if (!run.lead) return { post: latestPosts(turns).map((turn) => turn.text).join(" ") };
  return { turns: turns.map(({ speaker, text }) => ({ speaker, text })) };
}
