package console

import (
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gpuyard/gpuyard/internal/bus"
	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/testkit"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	token   = "open sesame"
	markup  = "<script>document.title='ran'</script><img src=x>"
	formula = "=1+1"

	requestID = "walk-request"
)

var source = events.NewSource("test")

// report publishes a simulated tick of a node that has one GPU for each workload.
func report(t *testing.T, b *bus.Bus, percent events.Percent, workloads ...string) {
	m := &events.Measurement{Envelope: source.Next(events.TypeMeasurement, time.Now()), Node: "odd"}
	m.Simulated = true
	for i, workload := range workloads {
		d := events.Device{Vendor: events.VendorOther, DeviceIdentifier: string(rune('a' + i)), DeviceIndex: new(int64(i)), IntervalMS: new(int64(300_000)), ComputeUtilization: &percent}
		d.GPUID = m.Node + "/" + d.DeviceIdentifier
		m.Devices = append(m.Devices, d)
		m.Processes = append(m.Processes, events.Process{Vendor: d.Vendor, DeviceIdentifier: d.DeviceIdentifier, GPUID: d.GPUID, ProcessID: 7, Workload: &workload, ComputeUtilization: &percent})
	}
	require.NoError(t, b.Publish(t.Context(), m))
}

func TestTheDemoInChromium(t *testing.T) {
	t.Parallel()
	b := newBrowser(t)
	up := testkit.Up(t, t.TempDir(), "--demo", "--console-token", token)
	home := up.ConsoleURL

	askTheRouter(t, up.Stdout())
	signIn(b, home)
	walk(b, home)
	useAChart(b, home)
	useTheKeyboard(b, home)
	watchNamesStayText(b, home, testkit.Connect(t, up.NATSURL))
	assert.Empty(t, b.logged())

	up.Stop()
	b.await(`document.querySelector("#live").textContent.includes("Stale since")`)
	assert.NotEmpty(t, b.logged(), "a failed load is logged, so the check above can fail")
}

// askTheRouter sends one request to the router that `up` announced.
func askTheRouter(t *testing.T, announcement string) {
	address := regexp.MustCompile(`http://\S+/v1/chat/completions`).FindString(announcement)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader(`{"model": "demo", "messages": [{"role": "user", "content": "Hello"}]}`))
	require.NoError(t, err)
	request.Header.Set("X-Request-Id", requestID)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	_, err = io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
}

func signIn(b *browser, home string) {
	b.look(1440, 900, "light")
	b.do(chromedp.Navigate(home + "/reports"))
	b.screenshot("login")
	b.do(chromedp.SendKeys(chromedp.ID("token"), token+kb.Enter))
	b.await(`location.pathname == "/reports" && document.readyState == "complete"`)
}

// stop is a page: where to start, the links to follow from there, and what must then be on it.
type stop struct {
	name, path string
	follow     []string
	has        string
	says       []string
}

func stops() []stop {
	const drawn, row = ".plot .stroke", "tbody tr"
	all := []stop{
		{"fleet", "/", nil, ".tile", []string{"Simulated", "Needs attention", "GPUs, last 24h"}},
		{"attention", "/attention", nil, ".attention li", []string{"idle GPU", "XID 79"}},
		{"gpu", "/attention", []string{`.attention a:has([title*="XID 79"])`}, ".mark.fault", []string{"XID 79", "Temperature"}},
		{"node", "/", []string{".node h3 a"}, drawn, []string{"Largest owners"}},
		{"owners", "/owners", nil, ".gauge rect", []string{"Used against allocated", "did no work"}},
		{"routing", "/routing", nil, drawn, []string{"Busiest workers"}},
		{"request", "/routing?range=15m&q=" + requestID, []string{`a[href^="/request"]`}, row, []string{"Why it went there", "Chosen"}},
		{"grants", "/grants", nil, row, []string{"in stages"}},
		{"grant", "/grants", []string{`td:has(small) a[href^="/grant?"]`}, ".stages rect", []string{"Memory by stage", "Peak"}},
		{"migrations", "/migrations", nil, row, []string{"Mean gain"}},
		{"migration", "/migrations?state=done&range=7d", []string{`a[href^="/migration?"]`}, ".mark.move", []string{"It was done"}},
		{"workload", "/migrations?state=done&range=7d", []string{`td a[href^="/workload"]`}, ".mark.move", []string{"Moved"}},
		{"search", "/search?q=search", nil, row, []string{"embedder"}},
		{"reports", "/reports", nil, ".catalog a", nil},
	}
	for _, r := range query.Reports() {
		all = append(all, stop{"report-" + r.Name, "/reports", []string{`a[href="/reports/` + r.Name + `"]`}, row, []string{"CSV"}})
	}
	return all
}

func walk(b *browser, home string) {
	for _, s := range stops() {
		b.do(chromedp.Navigate(home + s.path))
		for _, link := range s.follow {
			b.follow(link)
		}
		b.await(`document.querySelector(%q)`, s.has)
		for _, text := range s.says {
			b.await(`document.querySelector("main").textContent.toLowerCase().includes(%q)`, strings.ToLower(text))
		}
		b.await(`!document.querySelector(".notice.warn")`)
		b.look(1440, 900, "dark")
		b.screenshot(s.name + "-dark")
		b.look(360, 780, "light")
		assert.Zero(b.t, eval[int](b, `document.documentElement.scrollWidth - document.documentElement.clientWidth`), "%s is wider than a phone", s.name)
		b.screenshot(s.name + "-phone")
		b.look(1440, 900, "light")
		b.screenshot(s.name)
	}
}

func useAChart(b *browser, home string) {
	b.do(chromedp.Navigate(home + "/owners"))
	box := eval[[]float64](b, `(box => [box.left, box.top + box.height / 2, box.width])(document.querySelector(".plot").getBoundingClientRect())`)
	x, y, width := box[0], box[1], box[2]
	b.do(chromedp.MouseEvent(chromedp.MouseMoved, x+width/2, y))
	b.await(`/Used[0-9.]+Allocated[0-9.]+/.test(document.querySelector(".tip").textContent)`)

	b.do(chromedp.DragAndDropXY(x+width/4, y, x+width/2, y))
	b.await(`location.search.includes("from=") && document.readyState == "complete"`)
	hours := eval[float64](b, `(p => (new Date(p.get("to")) - new Date(p.get("from"))) / 36e5)(new URLSearchParams(location.search))`)
	assert.InDelta(b.t, 6, hours, 0.2, "a quarter of a day")
}

func useTheKeyboard(b *browser, home string) {
	b.do(chromedp.Navigate(home+"/owners"), chromedp.KeyEvent(kb.Tab))
	assert.Equal(b.t, "Skip to content", eval[string](b, `document.activeElement.textContent`))

	b.do(chromedp.Focus(chromedp.CSS(".plot")), chromedp.KeyEvent(kb.Home))
	first := eval[string](b, `document.querySelector(".tip-time").textContent`)
	b.do(chromedp.KeyEvent(kb.ArrowRight))
	assert.NotEqual(b.t, first, eval[string](b, `document.querySelector(".tip-time").textContent`))

	const background = `getComputedStyle(document.body).backgroundColor`
	light := eval[string](b, background)
	b.do(chromedp.Focus(chromedp.ID("theme")), chromedp.KeyEvent(kb.Enter), chromedp.KeyEvent("/"), chromedp.KeyEvent("embedder"+kb.Enter))
	b.await(`location.pathname == "/workload" && document.readyState == "complete"`)
	assert.NotEqual(b.t, light, eval[string](b, background), "the theme outlasts the page")
}

// watchNamesStayText has the names arrive by a live update, and then in a page of their own.
func watchNamesStayText(b *browser, home string, stream *bus.Bus) {
	report(b.t, stream, 41, "plain")
	b.do(chromedp.Navigate(home + "/?q=odd/"))
	b.awaitText("41%")
	b.do(chromedp.SendKeys(chromedp.CSS(".filters input[name=q]"), "!"))
	report(b.t, stream, 97, markup, formula)
	b.await(`document.querySelectorAll(".tile").length == 2 && document.querySelector(".tile b").textContent == "97%%"`)
	assert.Equal(b.t, []string{markup, formula}, eval[[]string](b, `[...document.querySelectorAll(".tile")].map(tile => tile.title)`))
	assert.Contains(b.t, eval[string](b, `document.activeElement.value`), "!", "an update keeps focus and typing")
	assert.Zero(b.t, eval[int](b, `document.querySelectorAll("main script, main img").length`))

	for _, name := range []string{markup, formula} {
		b.do(chromedp.Navigate(home + "/workload?id=" + url.QueryEscape(name)))
		assert.Equal(b.t, name, eval[string](b, `document.querySelector("h1").textContent`))
		assert.Equal(b.t, name+" · gpuyard", eval[string](b, `document.title`))
	}
}
