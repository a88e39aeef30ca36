// Pages and searches the table of people. The data reaches the page only as text, never as markup.
"use strict";
(async () => {
  const [table, controls, search, filter, previous, pageNumber, next, shown, packed] =
    ["people-table", "controls", "search", "filter", "previous", "page", "next", "shown", "packed"]
      .map(id => document.getElementById(id));
  const pageSize = table.tBodies.length;
  const letters = atob(packed.textContent), bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  const everyone = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  let matches = everyone, current = 1;

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function outcome([mark, words, figures]) {
    return element("td", {}, element("i", {className: `mark ${mark}`}), words, element("small", {}, figures));
  }

  function person([subject, status, note, leaks, rest]) {
    const rows = leaks.map(([field, training, questions, taught]) => element(
      "tr", {}, element("td", {}, field), outcome(training), outcome(questions), element("td", {className: "rows"}, taught)
    ));
    if (rest) rows.push(element("tr", {}, element("td", {colSpan: 4, className: "aside"}, rest)));
    rows[0].prepend(element("th", {scope: "rowgroup", rowSpan: rows.length}, subject, element("small", {}, note)));
    return element("tbody", {className: status}, ...rows);
  }

  function show(wanted) {
    const pages = Math.max(1, Math.ceil(matches.length / pageSize));
    current = Math.min(Math.max(1, wanted), pages);
    const first = (current - 1) * pageSize;
    const page = matches.slice(first, first + pageSize), count = number => number.toLocaleString("en");
    table.replaceChildren(table.tHead, ...page.map(person));
    shown.textContent = page.length
      ? `People ${count(first + 1)} to ${count(first + page.length)} of ${count(matches.length)}`
        + (matches.length < everyone.length ? " that match." : ".")
      : "Nobody matches.";
    Object.assign(pageNumber, {value: current, max: pages});
    previous.disabled = current === 1;
    next.disabled = current === pages;
  }

  function isChosen([, status, , leaks], {value, dataset}) {
    if (value === "field") return leaks.some(([field]) => field === dataset.field);
    if (value === "questions") return leaks.some(([, , [mark]]) => mark === "extracted" || mark === "recognised");
    return !value || status === value;
  }

  function narrow() {
    const sought = search.value.trim().toLowerCase(), option = filter.selectedOptions[0];
    const holds = text => text.toLowerCase().includes(sought), isExact = ([subject]) => subject.toLowerCase() === sought;
    matches = everyone.filter(each => isChosen(each, option) && (holds(each[0]) || each[3].some(leak => holds(leak[3]))));
    // Otherwise C17 could be pages behind C170 to C17999.
    matches = [...matches.filter(isExact), ...matches.filter(each => !isExact(each))];
    show(1);
  }

  search.oninput = filter.onchange = narrow;
  previous.onclick = () => show(current - 1);
  next.onclick = () => show(current + 1);
  pageNumber.onchange = () => show(Math.floor(pageNumber.value));
  narrow();
  controls.hidden = false;
})();
