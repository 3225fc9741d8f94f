package pages

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

var (
	reportIcons = map[string]string{
		"usage": "owners", "idle": "clock", "rightsize": "grants", "health": "pulse", "routing": "routing", "migrations": "move", "coverage": "check", "gaps": "silent",
	}
	downloads = map[string]struct {
		format      render.Format
		contentType string
	}{"csv": {render.FormatCSV, "text/csv; charset=utf-8"}, "jsonl": {render.FormatJSON, "application/jsonl"}}
)

func (s *site) reports(v *visit) error {
	v.page.Section, v.page.Title, v.page.Lede = "Reports", "Reports", "Each is also a command and a SQL function, and downloads as CSV."
	var catalog ui.Catalog
	for _, r := range query.Reports() {
		catalog = append(catalog, ui.Entry{Title: capital(r.Name), Text: r.Summary + ".", URL: v.link("/reports/" + r.Name),
			Icon: cmp.Or(reportIcons[r.Name], "reports"), Command: "gpuyard report " + r.Name})
	}
	v.page.Add(catalog)
	return nil
}

// reportRequest reads a report's options from a visit whose range is known.
func reportRequest(v *visit, name string) (query.Report, query.ReportOptions, error) {
	options := query.ReportOptions{Since: v.span.from, Until: v.span.to, By: v.param("by")}
	report, err := query.FindReport(name)
	if err != nil {
		return report, options, notFound("report", capital(err.Error())+".")
	}
	if err := report.Check(options); err != nil {
		return report, options, badAddress("%s.", capital(err.Error()))
	}
	if len(report.By) > 0 {
		options.By = cmp.Or(options.By, report.By[0])
	}
	return report, options, nil
}

// report serves /reports/NAME as a page, and NAME.csv and NAME.jsonl as files with every row.
func (s *site) report(v *visit) error {
	name, extension, isFile := strings.Cut(strings.TrimPrefix(v.path, "/reports/"), ".")
	v.plain, v.page.Section, v.page.Crumbs = isFile, "Reports", []ui.Link{{Text: "Reports", URL: v.link("/reports")}}
	if _, known := downloads[extension]; isFile && !known {
		return notFound("format", "A report downloads as .csv or .jsonl.")
	}
	if err := v.useRange(); err != nil {
		return err
	}
	if !isFile && name != "routing" && name != "migrations" { // the others sum samples
		s.useWholeHours(v)
	}
	report, options, err := reportRequest(v, name)
	if err != nil {
		return err
	}
	v.page.Title, v.page.Lede = capital(report.Name), report.Summary+"."
	table, err := s.DB.Report(v.ctx, name, options)
	if err != nil {
		return err
	}
	if isFile {
		v.instead = download(report.Name, extension, mentioning(table, v.text()))
		return nil
	}
	return s.reportPage(v, report, options, table)
}

func download(name, extension string, table render.Table) func(http.ResponseWriter) error {
	return func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", downloads[extension].contentType)
		w.Header().Set("Content-Disposition", `attachment; filename="gpuyard-`+name+"."+extension+`"`)
		return table.Write(w, downloads[extension].format)
	}
}

func (s *site) reportPage(v *visit, report query.Report, options query.ReportOptions, table render.Table) (err error) {
	if table = v.chosenRows(table); len(table.Rows) == 0 {
		v.page.Add(ui.Empty{Icon: reportIcons[report.Name], Title: "Nothing to report " + v.span.words(), Text: report.Empty, Link: v.allTimeLink()})
		return nil
	}
	v.page.Actions = []ui.Link{v.csvLink(report.Name)}
	filters := v.filters("Filter rows", nil)
	if len(report.By) > 0 {
		filters.Tabs, err = s.groupings(v, report)
	}
	if len(table.Rows) == query.MaxReportRows {
		v.page.Add(ui.Notice{Tone: ui.Warn, Text: "The report is cut at " + whole(query.MaxReportRows) + " rows. Choose a shorter range, or use gpuyard sql."})
	}
	table = mentioning(table, v.text())
	sortRows(v, table.Rows, table.Columns, func(row []render.Cell, column int) render.Cell { return row[column] })
	title := show.Count(len(table.Rows), "row")
	rows, pager := pageOf(v, table.Rows, pageRows)
	drawn := v.reportTable(title, table.Columns, rows, options.By)
	drawn.Pager = pager
	v.sortable(drawn.Columns, table.Columns)
	v.page.Add(filters, drawn)
	return err
}

// chosenRows keeps the rows of the visit's dataset, and drops the column that then says the same on all.
func (v *visit) chosenRows(table render.Table) render.Table {
	last := len(table.Columns) - 1
	if last < 0 || table.Columns[last] != "simulated" {
		return table
	}
	table.Rows, _ = chosen(v, table.Rows, func(row []render.Cell) bool { return row[last].Value == "true" })
	table.Columns = table.Columns[:last]
	return table
}

// mentioning keeps the rows that have the text in a name.
func mentioning(table render.Table, text string) render.Table {
	if text = strings.ToLower(text); text != "" {
		table.Rows = only(table.Rows, func(row []render.Cell) bool {
			return slices.ContainsFunc(row, func(c render.Cell) bool {
				return c.Kind != render.KindNumber && strings.Contains(strings.ToLower(c.Value), text)
			})
		})
	}
	return table
}

func (v *visit) reportTable(title string, names []string, rows [][]render.Cell, by string) ui.Table {
	table := ui.Table{Title: title, Class: "report", Empty: v.noMatch()}
	for i, name := range names {
		column := ui.Column{Name: heading(name)}
		if _, unit := unitOf(name); unit != nil || slices.ContainsFunc(rows, func(row []render.Cell) bool { return row[i].Kind == render.KindNumber }) {
			column.Class = "number"
		}
		table.Columns = append(table.Columns, column)
	}
	for _, row := range rows {
		cells := make([]ui.Cell, len(names))
		for i, name := range names {
			cells[i] = v.reportCell(name, row[i])
		}
		if by != "" {
			cells[0] = v.groupCell(by, row[0].Value)
		}
		table.Rows = append(table.Rows, cells)
	}
	return table
}

// unitOf reads the unit from the end of a column's name, and returns the name without it.
func unitOf(column string) (name string, format func(float64) string) {
	for suffix, format := range map[string]func(float64) string{"_bytes": show.Bytes, "_seconds": show.Seconds, "_ms": show.Millis, "_percent": show.FinePercent, "_celsius": show.Celsius} {
		if name, found := strings.CutSuffix(column, suffix); found {
			return name, format
		}
	}
	if strings.HasSuffix(column, "cost") {
		return column, show.Money
	}
	return column, nil
}

var spellings = strings.NewReplacer("_", " ", "gpu_ids", "GPUs", "gpu_id", "GPU", "gpu_hours", "GPU-hours", "gpu", "GPU", "user_name", "user", "migration_id", "move",
	"gib_hours", "GiB-hours", "kwh", "kWh", "ttft", "TTFT", "xids", "XIDs", "utilization", "utilisation")

// heading words a column's name. Its cells show the unit.
func heading(column string) string {
	if column == "peak_percent" { // it stands beside peak_bytes
		return "Peak of asked"
	}
	name, _ := unitOf(column)
	return capital(spellings.Replace(name))
}

func (v *visit) reportCell(column string, c render.Cell) ui.Cell {
	var ids []string
	switch _, unit := unitOf(column); {
	case c.Kind == render.KindNull:
		return ui.Cell{Text: show.Dash, Soft: true}
	case c.Kind == render.KindNumber:
		number, _ := strconv.ParseFloat(c.Value, 64) // a number cell holds a number
		if unit == nil {
			unit = show.Number
		}
		return ui.Cell{Text: unit(number), Soft: number == 0}
	case c.Kind == render.KindJSON && (c.Value == "true" || c.Value == "false"):
		return yesNo(c.Value == "true")
	case column == "gpu_ids" && json.Unmarshal([]byte(c.Value), &ids) == nil:
		return v.gpusCell(ids)
	case column == "workloads_hit" && json.Unmarshal([]byte(c.Value), &ids) == nil && len(ids) == 1:
		return v.workloadCell(ids[0])
	case strings.HasSuffix(column, "gpu_id"):
		return v.gpuCell(c.Value)
	case column == "node" || column == "workload":
		return v.groupCell(column, c.Value)
	case column == "migration_id":
		return v.idCell("/migration", c.Value)
	case column == "outcome":
		return stateCell(c.Value)
	}
	if t, err := time.Parse(time.RFC3339Nano, c.Value); err == nil && c.Shown != "" { // plain text has no shown form
		return v.timeCell(t)
	}
	return plain(c.String())
}
