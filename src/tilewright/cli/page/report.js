const names = new Intl.Collator(undefined, { numeric: true });

for (const heading of document.querySelectorAll(".sortable th")) {
  heading.addEventListener("click", () => {
    const numeric = heading.classList.contains("number");
    const rising = heading.ariaSort ? heading.ariaSort === "descending" : !numeric;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = rising ? "ascending" : "descending";

    const compare = (...rows) => {
      const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
      return numeric ? a.dataset.value - b.dataset.value : names.compare(a.textContent, b.textContent);
    };
    const body = heading.closest("table").tBodies[0];
    const rows = [...body.rows].sort((a, b) => (rising ? compare(a, b) : compare(b, a)));
    for (const row of rows) body.append(row);
  });
}
