package promapi

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

var (
	start       = time.Date(2025, 3, 2, 10, 0, 0, 0, time.UTC)
	twoMetrics  = Selection{Names: []string{"a", "b"}}
	rangeVector = regexp.MustCompile(`^\{__name__=~?"(.*?)".*\}\[(\d+)s\]$`)
)

// transport answers in memory, so that tests can run in virtual time.
type transport http.HandlerFunc

func (serve transport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	serve(recorder, r)

	response := recorder.Result()
	response.Request = r
	return response, nil
}

func clientOf(t require.TestingT, server Server, serve http.HandlerFunc) *Client {
	server.URL = cmp.Or(server.URL, "http://server.test")
	client, err := NewClient(server)
	require.NoError(t, err)

	client.http.Transport = transport(serve)
	return client
}

// store answers a range vector as Prometheus does. Each metric has a sample at each of its times.
type store struct {
	timesMS []int64
	// openStart leaves out a sample at the range's start, as Prometheus 3 does.
	openStart bool
	// Past a limit that is set, it refuses as Prometheus does for samples, and as Cortex does for time.
	maxSamples int
	maxSeconds int64
	queries    int
}

func (s *store) serve(w http.ResponseWriter, r *http.Request) {
	s.queries++
	match := rangeVector.FindStringSubmatch(r.FormValue("query"))
	names := strings.Split(match[1], "|")
	seconds, _ := strconv.ParseInt(match[2], 10, 64)
	end, _ := strconv.ParseInt(r.FormValue("time"), 10, 64)

	var pairs []string
	for _, ms := range s.timesMS {
		if from := (end - seconds) * 1000; ms <= end*1000 && (ms > from || (ms == from && !s.openStart)) {
			pairs = append(pairs, fmt.Sprintf(`[%d.%03d,"%d"]`, ms/1000, ms%1000, ms%97))
		}
	}

	switch {
	case s.maxSamples > 0 && len(pairs)*len(names) > s.maxSamples:
		w.WriteHeader(http.StatusUnprocessableEntity)
		fmt.Fprint(w, `{"status":"error","errorType":"execution","error":"query processing would load too many samples"}`)

	case s.maxSeconds > 0 && seconds > s.maxSeconds:
		http.Error(w, "the query time range exceeds the limit", http.StatusBadRequest)

	default:
		var series []string
		for _, name := range names {
			series = append(series, fmt.Sprintf(`{"metric":{"__name__":%q},"values":[%s]}`, name, strings.Join(pairs, ",")))
		}
		fmt.Fprintf(w, `{"status":"success","data":{"resultType":"matrix","result":[%s]}}`, strings.Join(series, ","))
	}
}

// readAll returns each metric's samples.
func readAll(t *testing.T, scan *Scan) (map[string][]Sample, error) {
	found := map[string][]Sample{}
	for !scan.Done() {
		err := scan.Next(t.Context(), func(s Series) error {
			found[s.Labels["__name__"]] = append(found[s.Labels["__name__"]], s.Samples...)
			return nil
		})
		if err != nil {
			return found, err
		}
	}
	return found, nil
}

func TestAScanReadsEachSampleOnceWhateverTheServerAllows(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := &store{
			openStart:  rapid.Bool().Draw(r, "openStart"),
			maxSamples: rapid.SampledFrom([]int{0, 1, 2, 7, 50}).Draw(r, "maxSamples"),
			maxSeconds: rapid.SampledFrom([]int64{0, 20, 600}).Draw(r, "maxSeconds"),
		}
		end := start.Add(time.Duration(rapid.IntRange(1, 1500).Draw(r, "seconds")) * time.Second)
		offset := rapid.SampledFrom([]int64{0, 1, 999, 7123}).Draw(r, "offset")

		var want []Sample
		for ms := start.UnixMilli() - 30_000 + offset; ms < end.UnixMilli()+30_000; ms += 15_000 {
			s.timesMS = append(s.timesMS, ms)
			if ms >= start.UnixMilli() && ms < end.UnixMilli() {
				want = append(want, Sample{UnixMS: ms, Value: float64(ms % 97)})
			}
		}

		found, err := readAll(t, clientOf(r, Server{}, s.serve).Scan(twoMetrics, start, end))
		require.NoError(r, err)
		assert.Equal(r, want, found["a"])
		assert.Equal(r, want, found["b"])
	})
}

func TestTheWindowFollowsTheSizeOfAnswers(t *testing.T) {
	empty := &store{}
	_, err := readAll(t, clientOf(t, Server{}, empty.serve).Scan(twoMetrics, start, start.Add(24*time.Hour)))
	require.NoError(t, err)
	assert.Less(t, empty.queries, 20)

	scan := &Scan{window: time.Hour}
	scan.fitWindow(3 * wantedSamples)
	assert.Equal(t, 20*time.Minute, scan.window)
	scan.fitWindow(100 * wantedSamples)
	assert.Equal(t, usualWindow, scan.window)
}

func TestAScanRidesOutAServerThatFailsForAWhile(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			s := &store{timesMS: []int64{start.UnixMilli()}}
			back := time.Now().Add(outageLimit / 2)
			client := clientOf(t, Server{}, func(w http.ResponseWriter, r *http.Request) {
				if time.Now().Before(back) {
					http.Error(w, "later", status)
					return
				}
				s.serve(w, r)
			})

			var reason string
			scan := client.Scan(twoMetrics, start, start.Add(time.Hour))
			scan.OnRetry = func(why string) { reason = why }
			found, err := readAll(t, scan)
			require.NoError(t, err)
			assert.Len(t, found["a"], 1)
			assert.Equal(t, fmt.Sprint("status ", status, ": later"), reason)

			back = time.Now().Add(2 * outageLimit)
			_, err = readAll(t, client.Scan(twoMetrics, start, start.Add(time.Hour)))
			assert.ErrorContains(t, err, "has failed for 2m")
		})
	}
}

func TestARequestCarriesThePathTheParametersAndTheCredentials(t *testing.T) {
	request := func(server Server, selection Selection) (got *http.Request) {
		client := clientOf(t, server, func(w http.ResponseWriter, r *http.Request) {
			got = r
			new(store).serve(w, r)
		})
		_, err := readAll(t, client.Scan(selection, start, start.Add(time.Minute)))
		require.NoError(t, err)
		return got
	}

	for _, end := range []string{"", "/", "/api/v1", "/api/v1/", "/api/v1/query", "/api/v1/query_range"} {
		r := request(Server{URL: "http://server.test/select/0:7/prometheus" + end}, twoMetrics)
		assert.Equal(t, "/select/0:7/prometheus/api/v1/query", r.URL.Path)
	}

	r := request(
		Server{URL: "https://server.test?dedup=true&extra_label=a=b", Token: "secret\n", Tenant: "team"},
		Selection{Names: []string{"a", "b"}, Matchers: ` {cluster=~"x{2}"} `},
	)
	assert.Equal(t, `{__name__=~"a|b",cluster=~"x{2}"}[61s]`, r.FormValue("query"))
	assert.Equal(t, "true", r.FormValue("dedup"))
	assert.Equal(t, "a=b", r.FormValue("extra_label"))
	assert.Equal(t, "false", r.FormValue("partial_response"))
	assert.Equal(t, "Bearer secret", r.Header.Get("Authorization"))
	assert.Equal(t, "team", r.Header.Get("X-Scope-OrgID"))

	for _, server := range []Server{{User: "me", Password: "p@ss"}, {URL: "http://me:p%40ss@server.test"}} {
		user, password, _ := request(server, twoMetrics).BasicAuth()
		assert.Equal(t, "me p@ss", user+" "+password)
	}
}

func TestErrorsNameTheNextStepAndNoSecret(t *testing.T) {
	const secret = "hunter2hunter2"
	echo := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, password, _ := r.BasicAuth()
			http.Error(w, fmt.Sprint(r.Header.Get("Authorization"), password, r.URL), status)
		}
	}
	answer := func(contentType, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = io.WriteString(w, body)
		}
	}

	for want, serve := range map[string]http.HandlerFunc{
		"set GPUYARD_PROMETHEUS_TOKEN": echo(http.StatusUnauthorized),
		"/select/0/prometheus":         echo(http.StatusNotFound),
		"correct --selector":           echo(http.StatusBadRequest),
		"is a web page":                answer("text/html; charset=utf-8", "<html>Sign in"),
		"is not whole JSON":            answer("application/json", `{"status":"success","data":{"resultType":"matrix","result":[`),
		"holds no stored samples":      answer("application/json", `{"status":"ok"}`),
		"redirects to http://server.test/login;": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/login?key="+secret, http.StatusFound)
		},
	} {
		for _, server := range []Server{
			{Token: secret},
			{User: "me", Password: secret},
			{URL: "http://me:" + secret + "@server.test"},
			{URL: "http://server.test?authKey=" + secret},
		} {
			_, err := readAll(t, clientOf(t, server, serve).Scan(twoMetrics, start, start.Add(time.Hour)))
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), secret)
		}
	}

	for _, address := range []string{"me:" + secret + "@host", "http://me:" + secret + "#x@host", "http://me:1/" + secret + "@host"} {
		_, err := NewClient(Server{URL: address})
		require.ErrorContains(t, err, "--prometheus is a URL")
		assert.NotContains(t, err.Error(), secret)
	}
}

func TestAServerThatHasNeverAnsweredFailsAtOnce(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	defer server.Close()

	client, err := NewClient(Server{URL: server.URL + "?authKey=short"})
	require.NoError(t, err)

	_, err = readAll(t, client.Scan(twoMetrics, start, start.Add(time.Hour)))
	require.ErrorContains(t, err, "SSL_CERT_FILE")
	assert.NotContains(t, err.Error(), "short")
}

func TestWarningsArePassedOnAndStaleMarksLeftOut(t *testing.T) {
	client := clientOf(t, Server{}, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"status":"success","warnings":["remote_read: down"],"data":{"resultType":"matrix","result":[
			{"metric":{"__name__":"a"},"values":[[%d,"1e3"],[%d,"NaN"],[%d,null]]}]}}`,
			start.Unix(), start.Unix()+1, start.Unix()+2)
	})

	var warning string
	scan := client.Scan(twoMetrics, start, start.Add(time.Minute))
	scan.OnWarning = func(text string) { warning = text }

	found, err := readAll(t, scan)
	require.NoError(t, err)
	assert.Equal(t, []Sample{{UnixMS: start.UnixMilli(), Value: 1000}}, found["a"])
	assert.Equal(t, "remote_read: down", warning)
}

func FuzzAnswer(f *testing.F) {
	f.Add(`{"data":{"resultType":"matrix","result":[{"metric":{"a":"b"},"values":[[1740909600.5,"1"],[1e300,"2"],[]]}]}}`)
	f.Fuzz(func(t *testing.T, body string) {
		end := start.Add(time.Hour)
		parsed, err := parseAnswer(body, start, end)
		if err != nil {
			return
		}

		_, err = parsed.each(func(s Series) error {
			for _, sample := range s.Samples {
				require.WithinRange(t, time.UnixMilli(sample.UnixMS), start, end)
			}
			return nil
		})
		require.NoError(t, err)
	})
}
