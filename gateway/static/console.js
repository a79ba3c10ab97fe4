// Links, filters, keys and the panel. Everything that a page shows is in its address.
import "./changes.js";
import "./output.js";
import { go, start } from "./page.js";

const TYPING_MS = 250;
const root = document.documentElement;
let typing;

function follow(link) {
  clearTimeout(typing);
  const from = link.matches("[data-closes]") && document.querySelector("tr[aria-current] [data-opens]");
  go(link.getAttribute("href")).then(() => from && from.focus());
}

function onClick(event) {
  const { target } = event;
  if (event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const link = target.closest("a[href^='/']:not([download])");
  if (link) {
    event.preventDefault();
    follow(link);
  } else if (target.closest("[data-theme-switch]")) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  } else if (!target.closest("a, button, input, .pick") && getSelection().isCollapsed) {
    const opens = target.closest("[data-row]")?.querySelector("[data-opens]");
    if (opens) follow(opens);
  }
}

function filter(form) {
  clearTimeout(typing);
  if (!form.isConnected || !form.checkValidity()) return;
  const url = new URL(location);
  url.searchParams.delete("page");
  for (const [name, value] of new FormData(form)) {
    if (value.trim()) url.searchParams.set(name, value.trim());
    else url.searchParams.delete(name);
  }
  go(url, { replace: true });
}

function onInput({ target }) {
  if (!target.form?.matches('[data-filters=""]')) return;
  clearTimeout(typing);
  typing = setTimeout(() => filter(target.form), target.matches("select") ? 0 : TYPING_MS);
}

function step(by) {
  const links = [...document.querySelectorAll("main [data-row] [data-opens]")];
  const row = document.activeElement.closest("[data-row]") ?? document.querySelector("[data-row][aria-current]");
  const next = links[links.findIndex((link) => row?.contains(link)) + by];
  next?.focus();
  if (next && document.getElementById("panel")) follow(next);
}

const KEYS = {
  "/": () => document.querySelector("main [type=search]")?.focus(),
  j: () => step(1),
  k: () => step(-1),
  x: () => document.activeElement.closest("[data-row]")?.querySelector("[data-pick]")?.click(),
  o: () => document.getElementById("panel")?.focus(),
  Escape: () => document.querySelector("[data-closes]")?.click(),
};

function onKey(event) {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (target.matches("[data-grip]") && key.startsWith("Arrow")) {
    resizePanel(target.parentElement.offsetWidth + (key === "ArrowLeft" ? 40 : -40));
  } else if (Object.hasOwn(KEYS, key) && !target.matches("input:not([type=checkbox]), select, textarea")) {
    event.preventDefault();
    KEYS[key]();
  }
}

function resizePanel(width) {
  localStorage.panel = Math.max(360, Math.min(innerWidth - 380, width));
  root.style.setProperty("--panel", `${localStorage.panel}px`);
}

function onPointerDown({ target, pointerId }) {
  if (!target.matches("[data-grip]")) return;
  target.setPointerCapture(pointerId);
  target.onpointermove = ({ clientX }) => resizePanel(innerWidth - clientX);
  target.onlostpointercapture = () => (target.onpointermove = null);
}

function showWhereWeAre() {
  for (const each of document.querySelectorAll("#menu [aria-current], .node[aria-current]")) {
    each.scrollIntoView({ block: "nearest", inline: "center" });
  }
}

if (document.getElementById("app")) {
  if (localStorage.panel) root.style.setProperty("--panel", `${localStorage.panel}px`);
  document.addEventListener("click", onClick);
  document.addEventListener("input", onInput);
  document.addEventListener("keydown", onKey);
  document.addEventListener("pointerdown", onPointerDown);
  document.addEventListener("shown", ({ detail }) => detail.refresh || showWhereWeAre());
  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-filters]")) return;
    event.preventDefault();
    filter(event.target);
  });
  showWhereWeAre();
  start();
}
