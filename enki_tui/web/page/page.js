"use strict";

const TITLE = /\x1b\]2;([^\x07]*)\x07/g;
const RECONNECT_MS = 2000;
const SWIPE_PIXELS = 32;
const MOST_IMAGE_BYTES = 20 * 1024 * 1024 + 1; // Just over what the app takes, which then says so.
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
      document.title = hasEnded ? "Enkiball has ended" : "Enkiball";
      document.body.classList.add("over");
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
    if (event.ctrlKey && event.key.toLowerCase() === "c" && copiesASelection()) {
      event.stopPropagation(); // The app would take it for an interrupt.
      event.preventDefault();
    } else if (event.ctrlKey && event.key.toLowerCase() === "v") {
      event.stopPropagation(); // The browser then pastes, from the visitor's clipboard and not the server's.
    } else if (event.key === "Enter" && (event.shiftKey || event.altKey) && !event.isComposing) {
      event.stopPropagation(); // The emulator would send what the app takes for a plain Enter.
      event.preventDefault();
      socket.send(JSON.stringify(["stdin", SHIFT_ENTER]));
    }
  },
  { capture: true },
);

// The emulator answers a copy event only if it has a selection of its own, as after a drag with Shift.
function copiesASelection() {
  let isCopied = false;
  const listen = (event) => (isCopied = event.defaultPrevented);
  document.addEventListener("copy", listen);
  document.execCommand("copy");
  document.removeEventListener("copy", listen);
  return isCopied;
}

function attachImages(event, files) {
  const images = [...files].filter((file) => file.type.startsWith("image/"));
  if (!images.length) return;
  event.preventDefault();
  event.stopPropagation();
  for (const image of images) {
    const reader = new FileReader();
    reader.onload = () => socket.send(JSON.stringify(["image", { name: image.name, content: reader.result.split(",")[1] }]));
    reader.readAsDataURL(image.slice(0, MOST_IMAGE_BYTES));
  }
}

document.addEventListener("paste", (event) => attachImages(event, event.clipboardData.files), { capture: true });
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", (event) => {
  event.preventDefault(); // Or the browser would leave the page for the file.
  attachImages(event, event.dataTransfer.files);
});

// A swipe becomes turns of the wheel, which the emulator reports to the app.
let swipedTo;
terminal.addEventListener("touchstart", (event) => (swipedTo = event.touches[0].clientY), { capture: true });
terminal.addEventListener(
  "touchmove",
  (event) => {
    const { clientX, clientY } = event.touches[0];
    event.preventDefault();
    for (; Math.abs(swipedTo - clientY) >= SWIPE_PIXELS; swipedTo -= Math.sign(swipedTo - clientY) * SWIPE_PIXELS) {
      const turn = { clientX, clientY, deltaY: Math.sign(swipedTo - clientY), deltaMode: WheelEvent.DOM_DELTA_LINE };
      terminal.querySelector(".xterm-screen").dispatchEvent(new WheelEvent("wheel", { ...turn, bubbles: true }));
    }
  },
  { capture: true, passive: false },
);

terminal.dataset.sessionWebsocketUrl = `ws://${location.host}${location.pathname}ws`;

// The emulator measures its cells once, so the font has to be there first.
const connect = window.onload;
window.onload = () => document.fonts.load('1em "Roboto Mono"').finally(connect);
