// Makes the page match a newer rendering with few changes, so that focus, scrolling and selected
// text stay. What is inside [data-keep] belongs to the browser.

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") && fresh.hasAttribute("data-keep")) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.matches("[data-since], [data-until]")) return;
  const value = fresh.value;
  morphChildren(old, fresh);
  const isFilter = old.matches('[data-filters=""] :is(input, select)');
  if (isFilter && old !== document.activeElement) old.value = value;
}

function morphChildren(parent, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  const byId = new Map();
  for (const child of [...parent.children]) {
    if (child.id && ids.has(child.id)) byId.set(child.id, child);
    else if (child.id) child.remove();
  }
  let place = parent.firstChild;
  for (const node of wanted) {
    const match = node.id ? byId.get(node.id) : nextLike(node, place);
    // Dropping what is in the way leaves the match in place; moving it would reset its scrolling.
    while (match && place && place !== match && !place.id) {
      const passed = place;
      place = place.nextSibling;
      passed.remove();
    }
    if (!match) parent.insertBefore(node, place);
    else if (match === place) place = place.nextSibling;
    else (parent.moveBefore ?? parent.insertBefore).call(parent, match, place);
    if (match) morph(match, node);
  }
  while (place) {
    const left = place;
    place = place.nextSibling;
    left.remove();
  }
}

function nextLike(node, place) {
  const candidate = place?.nodeName === "#text" && node.nodeName !== "#text" ? place.nextSibling : place;
  return candidate && !candidate.id && candidate.nodeName === node.nodeName ? candidate : null;
}
