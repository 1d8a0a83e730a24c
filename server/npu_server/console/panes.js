// Shows the pane that the address names, so that Back and a reload work.

import { byId } from "./dom.js";

const links = [...document.querySelectorAll("#tabs a")];

function showPane() {
  const chosen = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === chosen ? "page" : null;
    byId(link.dataset.pane).hidden = link !== chosen;
  }
}

addEventListener("hashchange", showPane);
showPane();

// A browser would leave the page to open a file that is dropped on it.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
