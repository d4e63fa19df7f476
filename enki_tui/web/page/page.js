"use strict";

const TITLE = /\x1b\]2;([^\x07]*)\x07/g;
const RECONNECT_MS = 2000;
const SHIFT_ENTER = "\x1b[13;2u";
const terminal = document.getElementById("terminal");
let socket;
let hasEnded = false;

// The server knows a tab by this, so a reload comes back to the same session.
sessionStorage.tab ??= crypto.getRandomValues(new Uint32Array(4)).join("-");

// textual.js keeps its terminal and its socket to itself, so the socket is caught as it is made.
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(`${url}&tab=${sessionStorage.tab}`);
    socket = this;
    this.addEventListener("open", () => terminal.querySelector("textarea").focus());
    this.addEventListener("message", ({ data }) => (typeof data === "string" ? hear(...JSON.parse(data)) : see(data)));
    this.addEventListener("close", () => {
      document.title = "Enkiball";
      document.getElementById(hasEnded ? "ended" : "lost").showModal();
      if (!hasEnded) reloadOnceTheServerAnswers();
    });
  }

  send(message) {
    if (this.readyState === WebSocket.OPEN) super.send(message);
  }
};

function hear(kind, words) {
  if (kind !== "ended") return;
  hasEnded = true;
  document.getElementById("last-words").textContent = words;
}

function reloadOnceTheServerAnswers() {
  setTimeout(async () => {
    const answer = await fetch("page.css", { signal: AbortSignal.timeout(5 * RECONNECT_MS) }).catch(() => null);
    if (answer?.ok) location.reload();
    else reloadOnceTheServerAnswers();
  }, RECONNECT_MS);
}

function see(bytes) {
  const title = [...new TextDecoder().decode(bytes).matchAll(TITLE)].pop();
  if (title) document.title = title[1] || "Enkiball";
}

terminal.addEventListener(
  "keydown",
  (event) => {
    if (event.ctrlKey && event.key === "v") {
      event.stopPropagation(); // The browser then pastes, from the visitor's clipboard and not the server's.
    } else if (event.key === "Enter" && (event.shiftKey || event.altKey) && !event.isComposing) {
      event.stopPropagation(); // The emulator would send what the app takes for a plain Enter.
      event.preventDefault();
      socket.send(JSON.stringify(["stdin", SHIFT_ENTER]));
    }
  },
  { capture: true },
);

terminal.dataset.sessionWebsocketUrl = `ws://${location.host}${location.pathname}ws`;

// The emulator measures its cells once, so the font has to be there first.
const connect = window.onload;
window.onload = () => document.fonts.load('1em "Roboto Mono"').finally(connect);
