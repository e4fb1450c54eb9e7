"""Elements on a page: as text, HTML, Word, Excel, Markdown or LaTeX."""
