// Which runs of the board are selected. It outlasts updates and paging, but not a new filter.

const MOST = 500; // their ids must fit in an address
const picked = new Set();
let all = false;
let pickedUnder = "";

function filter() {
  const query = new URLSearchParams(location.search);
  for (const name of ["page", "run", "tab", "attempt"]) query.delete(name);
  return query;
}

export const selection = () => (all ? filter() : new URLSearchParams({ runs: [...picked].join() }));

export function pickNone() {
  picked.clear();
  all = false;
  show();
}

function show() {
  const bar = document.getElementById("picked");
  if (!bar) return;
  const boxes = [...document.querySelectorAll("[data-pick]")];
  for (const box of boxes) box.checked = all || picked.has(box.value);
  const whole = document.querySelector("[data-pick-page]");
  if (whole) {
    whole.checked = boxes.every((box) => box.checked);
    whole.indeterminate = !whole.checked && boxes.some((box) => box.checked);
  }
  const count = all ? Number(bar.dataset.total) : picked.size;
  bar.hidden = !count;
  bar.querySelector("[data-picked-count]").textContent = `${count.toLocaleString("en")} selected`;
}

function onShown() {
  const now = `${location.pathname}?${filter()}`;
  if (now !== pickedUnder) pickNone();
  pickedUnder = now;
  show();
}

document.addEventListener("shown", onShown);
onShown();

document.addEventListener("click", ({ target }) => {
  if (target.closest("[data-pick-none]")) return pickNone();
  if (target.matches("[data-pick-all]")) all = true;
  else if (target.matches("[data-pick], [data-pick-page]")) {
    all = false;
    for (const box of document.querySelectorAll("[data-pick]")) {
      const wanted = target.matches("[data-pick-page]") ? target.checked : box.checked;
      if (!wanted) picked.delete(box.value);
      else if (picked.size < MOST) picked.add(box.value);
    }
  } else return;
  show();
});
