package pages

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // a container may have no zone files

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/services/console/internal/live"
	"github.com/gpuyard/gpuyard/services/console/internal/show"
	"github.com/gpuyard/gpuyard/services/console/internal/ui"
)

const (
	zoneCookie = "gpuyard_zone" // set by the script to the browser's time zone
	pageRows   = 50
	maxPage    = 2000
)

// visit is one request for a page. All of a page's state is in its query, so that its address can be shared.
type visit struct {
	ctx    context.Context
	path   string
	params url.Values
	now    time.Time // in the reader's time zone
	span   window
	page   *ui.Page

	names     map[string]*live.GPU // by id; read at the first need
	readNames func() map[string]*live.GPU

	instead func(http.ResponseWriter) error // if set, it answers in place of the page
	plain   bool                            // a script is asking, so a failure is plain text
}

func newVisit(ctx context.Context, r *http.Request, now time.Time) *visit {
	zone := time.UTC
	if cookie, err := r.Cookie(zoneCookie); err == nil && cookie.Value != "Local" {
		if named, err := time.LoadLocation(cookie.Value); err == nil {
			zone = named
		}
	}
	return &visit{ctx: ctx, path: r.URL.Path, params: r.URL.Query(), now: now.In(zone), page: &ui.Page{Zone: zone.String()}}
}

// param returns a value of the query, without the bytes that PostgreSQL refuses in text.
func (v *visit) param(name string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(v.params.Get(name), "\uFFFD"), "\x00", "\uFFFD")
}

// text returns what was typed into the page's search box.
func (v *visit) text() string { return strings.TrimSpace(v.param("q")) }

// choice returns a parameter that must be one of options. The first is the default.
func (v *visit) choice(name string, options ...string) (string, error) {
	switch value := v.param(name); {
	case value == "":
		return options[0], nil
	case slices.Contains(options, value):
		return value, nil
	default:
		named := slices.DeleteFunc(slices.Clone(options), func(option string) bool { return option == "" })
		return "", badAddress("%s=%.40q is not known here. Use one of: %s.", name, value, strings.Join(named, ", "))
	}
}

// with returns this page's address with some parameters changed, from its first page on. pairs alternate
// names and values, and an empty value removes its parameter.
func (v *visit) with(pairs ...string) string {
	params := maps.Clone(v.params)
	params.Del("page")
	return address(v.path, params, pairs)
}

// link returns another page's address, with the range and dataset that the reader chose here.
func (v *visit) link(path string, pairs ...string) string {
	params := url.Values{}
	for _, name := range []string{"range", "from", "to", "data"} {
		if value := v.params.Get(name); value != "" {
			params.Set(name, value)
		}
	}
	return address(path, params, pairs)
}

func address(path string, params url.Values, pairs []string) string {
	for pair := range slices.Chunk(pairs, 2) {
		if params.Set(pair[0], pair[1]); pair[1] == "" {
			params.Del(pair[0])
		}
	}
	if len(params) == 0 {
		return path
	}
	return path + "?" + params.Encode()
}

// keep returns the parameters that a form must carry along, which are all but its own and the page number.
func (v *visit) keep(own ...string) []ui.Field {
	var fields []ui.Field
	for _, name := range slices.Sorted(maps.Keys(v.params)) {
		if name != "page" && !slices.Contains(own, name) {
			fields = append(fields, ui.Field{Name: name, Value: v.params.Get(name)})
		}
	}
	return fields
}

// tab is a link that sets one parameter, given its present value.
func (v *visit) tab(name, present, value, text string) ui.Link {
	return ui.Link{Text: text, URL: v.with(name, value), Current: present == value}
}

// pageNumber counts from 1.
func (v *visit) pageNumber() int {
	n, _ := strconv.Atoi(v.params.Get("page")) // anything but a number is the first page
	return min(max(n, 1), maxPage)
}

// pager links to the neighbours of a page, and is nil if there are none.
func (v *visit) pager(number int, more bool, summary string) *ui.Pager {
	if number == 1 && !more {
		return nil
	}
	p := &ui.Pager{Summary: summary}
	if number > 1 {
		p.Previous = v.with("page", strconv.Itoa(number-1))
	}
	if more && number < maxPage {
		p.Next = v.with("page", strconv.Itoa(number+1))
	}
	return p
}

// pageOf cuts the page that the visit asks for out of a whole list. Past the end, it gives the last page.
func pageOf[T any](v *visit, all []T, size int) ([]T, *ui.Pager) {
	number := min(v.pageNumber(), max(1, (len(all)+size-1)/size))
	first, end := (number-1)*size, min(number*size, len(all))
	summary := fmt.Sprintf("%s to %s of %s", whole(first+1), whole(end), whole(len(all)))
	return all[first:end], v.pager(number, end < len(all), summary)
}

func whole[T ~int | ~int64](n T) string { return show.Number(float64(n)) }

// clock writes a moment in the reader's time zone, with the year only if it is another.
func (v *visit) clock(t time.Time) string {
	if t = t.In(v.now.Location()); t.Year() != v.now.Year() {
		return t.Format("Jan 2 2006, 15:04:05")
	}
	return t.Format("Jan 2, 15:04:05")
}

// begin names the page, and reads its range.
func (v *visit) begin(section, title, lede string) error {
	v.page.Section, v.page.Title, v.page.Lede = section, title, lede
	return v.useRange()
}

// listing asks for the visit's page of a list in its range, and for one row more, which tells whether another page follows.
func (v *visit) listing(simulated bool) query.Listing {
	return query.Listing{From: v.span.from, To: v.span.to, Text: v.text(), Simulated: &simulated, Offset: (v.pageNumber() - 1) * pageRows, Limit: pageRows + 1}
}

// trim drops the extra row of a listing, and returns the pager.
func trim[T any](v *visit, rows []T) ([]T, *ui.Pager) {
	number := v.pageNumber()
	return rows[:min(len(rows), pageRows)], v.pager(number, len(rows) > pageRows, "Page "+whole(number))
}

// dataset chooses between real and simulated data, which are never summed. Where there are both, the reader may switch.
func (v *visit) dataset(hasReal, hasSimulated bool) (simulated bool) {
	simulated = hasSimulated && (!hasReal || v.param("data") == "simulated")
	if simulated {
		v.page.Badges = append(v.page.Badges, simulatedBadge)
	}
	if hasReal && hasSimulated {
		v.page.Switch = []ui.Link{
			{Text: "Real", URL: v.with("data", ""), Current: !simulated},
			{Text: "Simulated", URL: v.with("data", "simulated"), Current: simulated},
		}
	}
	return simulated
}

// chosen keeps the rows of the visit's dataset.
func chosen[T any](v *visit, rows []T, isSimulated func(T) bool) (kept []T, simulated bool) {
	hasReal := slices.ContainsFunc(rows, func(row T) bool { return !isSimulated(row) })
	simulated = v.dataset(hasReal, slices.ContainsFunc(rows, isSimulated))
	return only(rows, func(row T) bool { return isSimulated(row) == simulated }), simulated
}

// only returns the items that pass, and leaves the list as it is.
func only[T any](items []T, pass func(T) bool) (kept []T) {
	for _, item := range items {
		if pass(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
