"use strict";

const TITLE = /^\x1b\]2;([^\x07]*)\x07/;
const AT_WORK = /^[●?] /;
const SHIFT_ENTER = "\x1b[13;2u";
const terminal = document.getElementById("terminal");
let socket;

// textual.js keeps its terminal and its socket to itself, so the socket is caught as it is made.
window.WebSocket = class extends WebSocket {
  constructor(url) {
    super(url);
    socket = this;
    this.addEventListener("open", () => terminal.querySelector("textarea").focus());
    this.addEventListener("message", ({ data }) => (typeof data === "string" ? hear(...JSON.parse(data)) : see(data)));
    this.addEventListener("close", () => {
      document.title = "Enkiball";
      document.getElementById("ended").showModal();
    });
  }

  send(message) {
    if (this.readyState === WebSocket.OPEN) super.send(message);
  }
};

function hear(kind, words) {
  if (kind === "ended") document.getElementById("last-words").textContent = words;
}

function see(bytes) {
  const title = TITLE.exec(new TextDecoder().decode(bytes));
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

window.addEventListener("beforeunload", (event) => {
  if (AT_WORK.test(document.title)) event.preventDefault();
});

terminal.dataset.sessionWebsocketUrl = `ws://${location.host}${location.pathname}ws`;

// The emulator measures its cells once, so the font has to be there first.
const connect = window.onload;
window.onload = () => document.fonts.load('1em "Roboto Mono"').finally(connect);
