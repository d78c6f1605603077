// Helpers for the API, session storage and the DOM. Text reaches the page as text, never as HTML.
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

// Session storage outlasts a reload but not the tab, which matters on a shared computer.
export function recall(key, fallback) {
  return JSON.parse(sessionStorage.getItem(key)) ?? fallback;
}

export function keep(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    $("problem").textContent = "This is too much to keep through a reload; download it.";
  }
}

// With `onLine`, the answer comes as lines of JSON, and it gets each of them.
export async function call(route, body, { onLine, ...options } = {}) {
  const headers = { "Content-Type": "application/json", Accept: onLine ? "application/x-ndjson" : "*/*" };
  if (recall("token")) headers.Authorization = `Bearer ${recall("token")}`;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), ...options };
  const response = await fetch(route, request).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.status === 401) {
    await (login ??= askForToken());
    return call(route, body, { onLine, ...options });
  }
  if (response.ok && onLine) return readLines(response, onLine);
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.detail ?? "The server failed; its terminal says why.";
  throw Object.assign(new Error(message), { status: response.status });
}

async function readLines(response, onLine) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let [unfinished, latest] = ["", null];
  for (let isDone = false; !isDone; ) {
    const { value = "\n", done } = await reader.read();
    const lines = (unfinished + value).split("\n");
    [unfinished, isDone] = [lines.pop(), done];
    for (const line of lines.filter(Boolean)) {
      latest = JSON.parse(line);
      if (latest.detail) throw new Error(latest.detail);
      onLine(latest);
    }
  }
  return latest;
}

// Returns a `call` that aborts the one before it, whose promise then never settles.
export function latestOnly() {
  let controller;
  return (route, body, onLine) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    return new Promise((resolve, reject) => {
      const unlessAborted = (settle) => (value) => signal.aborted || settle(value);
      if (route) call(route, body, { signal, onLine: onLine && unlessAborted(onLine) }).then(unlessAborted(resolve), unlessAborted(reject));
    });
  };
}

let login = null; // All requests that lack the token wait for this one promise.

async function askForToken() {
  $("refused").textContent = recall("token") ? "That is not the server's token." : "";
  $("login").hidden = false;
  $("token").select();
  await new Promise((resolve) => ($("login").onsubmit = (event) => resolve(event.preventDefault())));
  keep("token", $("token").value.replace(/[^!-~]/g, ""));
  $("login").hidden = true;
  login = null;
}

async function openRun() {
  $("composer").inert = true;
  for (;;) {
    try {
      const found = await call("api/run");
      $("composer").inert = false;
      return found;
    } catch (error) {
      $("problem").textContent = error.message;
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }
}

export const run = await openRun();
export const lead = run.lead ?? "reply";

// Returns the other speaker's latest consecutive turns, which a run of posts reads as one post.
export function latestPosts(turns) {
  const end = turns.findLastIndex((turn) => turn.speaker !== lead) + 1;
  return turns.slice(turns.slice(0, end).findLastIndex((turn) => turn.speaker === lead) + 1, end);
}

// Returns the fields of a request that give these turns to the model.
export function inputOf(turns) {
  if (!run.lead) return { post: latestPosts(turns).map((turn) => turn.text).join(" ") };
  return { turns: turns.map(({ speaker, text }) => ({ speaker, text })) };
}
