// A list whose rows have a coloured dot, a name and a detail. Names go in through textContent, so they stay text.

// Rows are reused, so that a click or a selection survives an update.
export function fill(list, entries, chosen = null) {
  const rows = list.children;
  while (rows.length > entries.length) rows[rows.length - 1].remove();
  entries.forEach(([name, detail, colour, key], index) => {
    const row = rows[index] ?? list.appendChild(document.createElement("li"));
    if (!row.firstChild) row.append(...["i", "b", "small"].map(kind => document.createElement(kind)));
    row.children[0].style.background = colour;
    [name, detail].forEach((text, at) => {
      if (row.children[at + 1].textContent !== text) row.children[at + 1].textContent = text;
    });
    row.dataset.key = key ?? "";
    row.classList.toggle("chosen", key === chosen);
    if (list.role === "listbox") Object.assign(row, { role: "option", ariaSelected: key === chosen });
  });
}
