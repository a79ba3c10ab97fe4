// Keeps the page true to its address, and up to date.
import { morph } from "./morph.js";

const SILENT_MS = 8000;
let turn = 0; // an answer to an earlier request is dropped
let loading = false;
let loadedAt = performance.now();
let seen = null; // the position of the news that the page shows
let news = null;
let heardAt = performance.now();
let source = null;
let failing = false;
let clockAhead = 0; // the server's clock less the browser's

export async function go(url, { replace = false } = {}) {
  const before = new URL(location);
  history[replace ? "replaceState" : "pushState"](null, "", url);
  await load();
  const page = (it) => `${it.pathname} ${new URLSearchParams(it.search).get("page")}`;
  if (page(before) !== page(location)) document.getElementById("main").scrollTo(0, 0);
}

export async function load({ refresh = false } = {}) {
  const mine = ++turn;
  loading = true;
  if (refresh) seen = news.position;
  else document.documentElement.ariaBusy = "true";
  try {
    const response = await fetch(location.href, { headers: refresh ? { "x-daybreak-refresh": "1" } : {} });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (mine !== turn) return;
    if (response.status === 401) return location.reload();
    // The last good page is of more use than an error, while a banner says that it is old.
    failing = !fresh.getElementById("app") || (refresh && response.status >= 500);
    if (!failing) {
      document.title = fresh.title;
      morph(document.getElementById("app"), fresh.getElementById("app"));
      document.dispatchEvent(new CustomEvent("shown", { detail: { refresh } }));
    }
  } catch {
    if (mine === turn) failing = true;
  } finally {
    if (mine === turn) {
      loading = false;
      loadedAt = performance.now();
      document.documentElement.ariaBusy = null;
      tick();
      if (!failing) lookIfDue();
    }
  }
}

function lookIfDue() {
  if (loading || !news?.look) return;
  const every = 1000 * document.getElementById("app").dataset.every - 300;
  if (news.position !== seen || failing || performance.now() - loadedAt > every) load({ refresh: true });
}

// Only a tab in view holds a connection, for a browser has just six for each host.
function listen() {
  source?.close();
  source = null;
  heardAt = performance.now();
  if (document.hidden) return;
  source = new EventSource("/live");
  source.onmessage = ({ data }) => {
    news = JSON.parse(data);
    heardAt = performance.now();
    clockAhead = news.time * 1000 - Date.now();
    showBanners();
    lookIfDue();
  };
  source.onerror = () => {
    news = null;
    failing = true;
    showBanners();
    if (source.readyState === EventSource.CLOSED) load(); // refused: the session may have ended
  };
}

function showBanners() {
  const shown = news?.banners.length ? news.banners : failing ? ["lost"] : [];
  for (const banner of document.querySelectorAll("[data-banner]")) {
    banner.hidden = !shown.includes(banner.dataset.banner);
  }
}

function span(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  return hours ? `${hours}h${minutes}m` : minutes ? `${minutes}m${seconds % 60}s` : `${seconds}s`;
}

function tick() {
  const now = Date.now() + clockAhead;
  for (const each of document.querySelectorAll("[data-since], [data-until]")) {
    const { since, until } = each.dataset;
    const text = span(since ? now - Date.parse(since) : Date.parse(until) - now);
    if (each.textContent !== text) each.textContent = text;
  }
  if (source && performance.now() - heardAt > SILENT_MS) {
    [news, failing] = [null, true];
    listen();
  }
  showBanners();
}

export function start() {
  clockAhead = document.getElementById("app").dataset.now * 1000 - Date.now();
  addEventListener("popstate", () => load());
  document.addEventListener("visibilitychange", listen);
  listen();
  tick();
  setInterval(tick, 1000);
}
