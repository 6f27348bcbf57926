"""From stored results to CSVs, tables, figures and the page. No model is loaded here."""
