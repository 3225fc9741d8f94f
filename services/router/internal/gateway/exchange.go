package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/units"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/openai"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

const (
	requestIDHeader = "X-Request-Id"
	bodyTimeout     = time.Minute
	// maxBufferedBytes bounds the request bodies held at once, unless one body may be larger.
	maxBufferedBytes = 1 << 30
)

// exchange is one client request.
type exchange struct {
	*Gateway
	w       http.ResponseWriter
	r       *http.Request
	control *http.ResponseController
	arrived time.Time
	id, uid string

	body    []byte
	held    int64 // its share of Gateway.buffered
	request *openai.Request
	offer   *roster.Offer
	prompt  decide.Prompt
	// sent is the status that the client has been sent, or 0.
	sent int
}

func newExchange(g *Gateway, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{Gateway: g, w: w, r: r, control: http.NewResponseController(w), arrived: time.Now(), uid: events.NewID(), request: &openai.Request{}}
	if x.id = r.Header.Get(requestIDHeader); x.id == "" {
		x.id = x.uid
	}
	w.Header()[requestIDHeader] = []string{x.id}
	return x
}

func fail(status int, code, format string, args ...any) *openai.Error {
	return &openai.Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...)}
}

var errBusy = fail(http.StatusTooManyRequests, "too_many_requests", "the router is handling its limit of requests: try again shortly")

func (x *exchange) serve() {
	defer func() { x.requests.Add(-1); x.buffered.Add(-x.held) }()
	refusal := errBusy
	if x.requests.Add(1) <= x.MaxRequests {
		refusal = x.read()
	}
	if refusal != nil {
		x.offer, _ = x.Roster.Offer(x.request.Model)
		x.end(&leg{pool: x.offer.Pool(), status: statusRefused, err: refusal})
		return
	}
	x.prompt = x.describePrompt()
	x.route()
}

// read takes the body in, and finds who serves its model.
func (x *exchange) read() *openai.Error {
	if refusal := x.readBody(); refusal != nil {
		return refusal
	}
	request, err := openai.Parse(x.body, x.r.Header.Get("Content-Type"))
	switch {
	case err != nil && x.r.Header.Get("Content-Encoding") != "":
		return fail(http.StatusUnsupportedMediaType, "invalid_body", "the router cannot read a compressed body: send it with no Content-Encoding")
	case err != nil:
		return fail(http.StatusBadRequest, "invalid_body", "%v", err)
	case request.Model == "" && !slices.Contains(modelPaths, x.r.URL.Path):
		return errUnknownPath
	}
	var known bool
	x.request = request
	if x.offer, known = x.Roster.Offer(request.Model); !known {
		return unknownModel(request.Model)
	}
	return nil
}

func (x *exchange) readBody() *openai.Error {
	err := errBodyTooLarge
	if x.r.ContentLength <= x.MaxBodyBytes {
		_ = x.control.SetReadDeadline(x.arrived.Add(bodyTimeout)) // a real connection takes it
		// The declared length is trusted only so far: memory is taken as bytes arrive.
		body := bytes.NewBuffer(make([]byte, 0, min(max(x.r.ContentLength, 0), 256<<10)+bytes.MinRead))
		_, err = body.ReadFrom(meteredBody{x})
		x.body = body.Bytes()
	}
	switch {
	case err == nil:
		_ = x.control.SetReadDeadline(time.Time{})
		return nil
	case errors.Is(err, errBodyTooLarge):
		return fail(http.StatusRequestEntityTooLarge, "body_too_large", "the body is over the router's limit of %s (--max-body)", units.FormatSize(x.MaxBodyBytes))
	case errors.Is(err, errBusy):
		return errBusy
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fail(http.StatusRequestTimeout, "body_timeout", "the body did not arrive within %s", units.FormatSpan(bodyTimeout))
	}
	return fail(http.StatusBadRequest, "invalid_body", "the body ended early")
}

var errBodyTooLarge = errors.New("the body is too large")

// meteredBody counts a body against its own limit, and against that of all bodies.
type meteredBody struct{ *exchange }

func (m meteredBody) Read(p []byte) (int, error) {
	n, err := m.r.Body.Read(p)
	m.held += int64(n)
	switch total := m.buffered.Add(int64(n)); {
	case m.held > m.MaxBodyBytes:
		return n, errBodyTooLarge
	case total > max(maxBufferedBytes, m.MaxBodyBytes):
		return n, errBusy
	}
	return n, err
}

// route sends the request through a prefill and a decode pool where the model has both, and otherwise through one pool.
func (x *exchange) route() {
	last := &leg{pool: x.offer.Pool()}
	if x.offer.Prefill && x.offer.Decode && x.request.IsJSON() && strings.HasSuffix(x.r.URL.Path, "/completions") {
		prefill := &leg{pool: workers.PoolPrefill, edits: x.request.PrefillEdits()}
		x.run(prefill)
		if prefill.final() {
			x.end(prefill)
			return
		}
		x.record(prefill)
		// After a failed prefill there are no edits, and the decode worker computes the prompt itself.
		last = &leg{pool: workers.PoolDecode, edits: openai.DecodeEdits(prefill.answer)}
	}
	x.run(last)
	x.end(last)
}

// end tells the client what it has not been told yet, and records the last leg.
func (x *exchange) end(l *leg) {
	switch {
	case x.sent != 0 || l.status == statusCancelled:
	case l.rejection != nil:
		x.sendHead(l.rejection.response)
		_, _ = x.w.Write(l.rejection.body) // the client may have left
	default:
		x.sent = l.err.Status
		l.err.Write(x.w)
	}
	x.record(l)
	if l.broken {
		panic(http.ErrAbortHandler) // so that the client cannot take a cut answer for a whole one
	}
}
