package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/openai"
	"github.com/gpuyard/gpuyard/services/router/internal/probe"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

// maxAttempts is how many workers one request may try in a pool.
const maxAttempts = 3

// The statuses of a routing record.
const (
	statusDone      = "done"
	statusFailed    = "failed"
	statusCancelled = "cancelled"
	statusRefused   = "refused"
)

// leg is a request's passage through one pool, over one or more attempts.
type leg struct {
	pool  string
	edits []openai.Edit

	ticket *roster.Ticket // of the last attempt
	waited *roster.Ticket // the last that had to wait
	failed []string       // workers given up on

	status string
	err    *openai.Error
	// rejection is a worker's own error, held back while another worker may do better.
	rejection *rejection
	// answer is a prefill's response, which the client never sees.
	answer     []byte
	usage      openai.Usage
	firstToken time.Time
	// broken says that the client has had part of an answer, and will get no more.
	broken bool
}

type rejection struct {
	response *http.Response
	body     []byte
}

// final says that a prefill's outcome is also the request's. It is not if the pool failed, since a decode worker can do without.
func (l *leg) final() bool {
	return l.status == statusCancelled || (l.err != nil && l.err.Status < http.StatusInternalServerError)
}

// run places the request and relays it, on one worker after another.
func (x *exchange) run(l *leg) {
	var avoid []*decide.Engine
	for attempt := 1; x.acquire(l, avoid); attempt++ {
		result := x.attempt(l)
		l.ticket.Finish(result)
		if result != roster.Failed || x.sent != 0 || attempt == maxAttempts {
			return
		}
		avoid = append(avoid, l.ticket.Engines()...)
	}
}

// acquire gets the leg a worker, or else sets its outcome.
func (x *exchange) acquire(l *leg, avoid []*decide.Engine) bool {
	t := &roster.Ticket{Request: decide.Request{
		Model: x.request.Model, Prompt: x.prompt, Avoid: avoid,
		Streamed:  x.request.Streamed || l.pool == workers.PoolPrefill, // a prefill's answer is its first token
		Prefilled: l.pool == workers.PoolDecode && l.edits != nil,
	}}
	err := x.Roster.Acquire(x.r.Context(), l.pool, t)
	if l.ticket != nil {
		if err != nil && x.r.Context().Err() == nil {
			return false // with nowhere else to go, the last failure stands
		}
		l.failed = append(l.failed, l.ticket.Ranks[0].Worker.Name)
		x.metrics.retries.Inc()
	}
	if l.ticket, l.rejection, l.err = t, nil, nil; !t.Entered.IsZero() {
		l.waited = t
	}
	if err != nil {
		x.refuse(l, err)
	}
	return err == nil
}

func (x *exchange) refuse(l *leg, err error) {
	l.status = statusRefused
	switch {
	case errors.Is(err, roster.ErrQueueFull):
		l.err = fail(http.StatusTooManyRequests, "queue_full", "the router's queue is full (--max-queue): try again shortly")
	case errors.Is(err, roster.ErrQueueTimeout):
		l.err = fail(http.StatusTooManyRequests, "queue_timeout", "no worker had room in time (--queue-timeout): try again shortly")
	case errors.Is(err, roster.ErrNoWorker):
		l.err = fail(http.StatusServiceUnavailable, "no_worker", "no worker for the model %.200q is in service: the router's log says why", x.request.Model)
	default:
		l.cancel()
	}
}

var (
	errClientLeft = fail(499, "client_left", "the client left")
	errSilent     = errors.New("the worker is silent")
)

func (l *leg) cancel() { l.status, l.err = statusCancelled, errClientLeft }

// attempt sends the request to the ticket's worker, and relays what comes back.
func (x *exchange) attempt(l *leg) roster.Result {
	ctx, cancel := context.WithCancelCause(x.r.Context())
	defer cancel(nil)
	silent := func() { cancel(errSilent) }
	defer context.AfterFunc(l.ticket.Alive, silent)()
	silence := time.AfterFunc(x.ResponseTimeout, silent)
	defer silence.Stop()

	response, err := l.ticket.Ranks[0].Worker.Client.Do(ctx, x.call(l))
	if err == nil {
		defer response.Body.Close()
		err = x.relay(l, response, silence)
	}
	if err != nil {
		return x.interrupted(l, err, context.Cause(ctx))
	}
	switch {
	case l.err == nil:
		l.status = statusDone
		return roster.Served
	case l.rejection != nil && retryable(l.err.Status):
		return roster.Failed
	}
	return roster.Dropped
}

func retryable(status int) bool {
	return status == http.StatusInternalServerError || (status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout)
}

// interrupted settles an attempt that ended without a whole answer.
func (x *exchange) interrupted(l *leg, err, cause error) roster.Result {
	worker := l.ticket.Ranks[0].Worker
	l.broken = x.sent != 0
	if x.r.Context().Err() != nil || errors.Is(err, errClientLeft) {
		if l.cancel(); l.firstToken.IsZero() {
			return roster.Dropped
		}
		return roster.Served
	}
	l.status, l.err = statusFailed, fail(http.StatusBadGateway, "worker_disconnected", "the worker broke off before its answer was whole: try again")
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		l.err = fail(http.StatusBadGateway, "worker_unreachable", "the worker could not be reached: try again")
		worker.Unreachable()
	} else if errors.Is(cause, errSilent) {
		l.err = fail(http.StatusGatewayTimeout, "worker_timeout", "the worker stopped answering (--response-timeout)")
	}
	x.Log.Debug("a worker failed a request", "worker", worker.Name, "request", x.uid, "error", err)
	return roster.Failed
}

// call is the request as the ticket's worker gets it.
func (x *exchange) call(l *leg) probe.Call {
	call := probe.Call{Method: x.r.Method, Path: x.r.URL.Path, Query: x.r.URL.RawQuery, Header: x.forwardedHeader(), Body: x.body}
	edits, to := l.edits, l.ticket.Ranks[0]
	if to.Worker.Ranks > 1 {
		rank := strconv.Itoa(to.DPRank)
		call.Header.Set("X-Data-Parallel-Rank", rank)
		if l.ticket.SGLang && x.request.IsJSON() {
			edits = append(slices.Clip(edits), openai.Edit{Name: "data_parallel_rank", Value: rank})
		}
	}
	if l.pool == workers.PoolPrefill {
		call.Header.Del("Accept-Encoding") // the router reads this answer
	}
	if edits != nil {
		call.Body = x.request.Rewrite(edits...)
	}
	return call
}

// forwardedHeader is the client's header, less what belongs to its connection and the router's own token.
func (x *exchange) forwardedHeader() http.Header {
	header := make(http.Header, len(x.r.Header)+3)
	copyHeader(header, x.r.Header)
	delete(header, "Expect")
	if x.Token != "" {
		delete(header, "Authorization")
		delete(header, "X-Api-Key")
	}
	header[requestIDHeader] = []string{x.id}
	if header["User-Agent"] == nil {
		header["User-Agent"] = []string{""} // or Go adds its own
	}
	return header
}

var hopHeaders = []string{"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade"}

func copyHeader(to, from http.Header) {
	for name, values := range from {
		if !slices.Contains(hopHeaders, name) {
			to[name] = values
		}
	}
	for _, list := range from["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			to.Del(strings.TrimSpace(name))
		}
	}
}
