"""The data that the HTML report shows, and the page around it.

`report.js`, `report.css` and `LICENSES.txt` are built from `web/`, whose `src/data.ts` describes the data.
"""
