package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/decide"
	"github.com/gpuyard/gpuyard/services/router/internal/openai"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

const (
	// maxAttempts is how many workers one request may try in a pool.
	maxAttempts = 3
	// httpClientClosed is the customary status of a request whose client has left. It is never sent.
	httpClientClosed = 499
)

// The statuses of a routing record.
const (
	statusDone      = "done"
	statusFailed    = "failed"
	statusCancelled = "cancelled"
	statusRefused   = "refused"
)

var (
	errClientLeft = newError(httpClientClosed, "client_left", "the client left")
	errSilent     = errors.New("the worker is silent")
)

// poolRequest is the part of an exchange that one pool handles, over one or more attempts.
// Each gets a routing record. An exchange has one, or two if it is split into a prefill and a decode.
type poolRequest struct {
	pool  string
	edits []openai.Edit // changes to the body for this pool's workers

	placement     *roster.Placement // of the last attempt
	waited        *roster.Placement // of the last attempt that had to wait
	failedWorkers []string          // those that were given up on for another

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

// rejection is a worker's error response, read whole.
type rejection struct {
	response *http.Response
	body     []byte
}

func (req *poolRequest) fail(err *openai.Error) {
	req.status = statusFailed
	req.err = err
}

func (req *poolRequest) cancel() {
	req.status = statusCancelled
	req.err = errClientLeft
}

// endsExchange reports whether a prefill's outcome is also that of the whole exchange.
// A failure of the prefill pool is not, since a decode worker can compute the prompt itself.
func (req *poolRequest) endsExchange() bool {
	return req.status == statusCancelled || (req.err != nil && req.err.Status < http.StatusInternalServerError)
}

// run places the request and relays it, on one worker after another.
func (x *exchange) run(req *poolRequest) {
	var avoid []*decide.Engine
	for attempt := 1; x.acquire(req, avoid); attempt++ {
		result := x.attempt(req)
		req.placement.Finish(result)
		if result != roster.Failed || x.sentStatus != 0 || attempt == maxAttempts {
			return
		}
		avoid = append(avoid, req.placement.Engines()...)
	}
}

// acquire gets the request a worker, and reports whether it did. If not, req holds the outcome.
func (x *exchange) acquire(req *poolRequest, avoid []*decide.Engine) bool {
	placement := &roster.Placement{Request: decide.Request{
		Model:     x.request.Model,
		Prompt:    x.prompt,
		Avoid:     avoid,
		Streamed:  x.request.Streamed || req.pool == workers.PoolPrefill, // a prefill's answer is its first token
		Prefilled: req.pool == workers.PoolDecode && req.edits != nil,
	}}
	err := x.Roster.Acquire(x.r.Context(), req.pool, placement)

	isRetry := req.placement != nil
	if isRetry {
		if err != nil && x.r.Context().Err() == nil {
			return false // with no other worker to try, the client gets the last failure
		}
		req.failedWorkers = append(req.failedWorkers, req.placement.Worker().Name)
		x.metrics.retries.Inc()
	}

	req.placement = placement
	req.rejection = nil
	req.err = nil
	if !placement.Entered.IsZero() {
		req.waited = placement
	}

	if err != nil {
		x.refuse(req, err)
		return false
	}
	return true
}

// refuse turns an error from Acquire into the request's outcome.
func (x *exchange) refuse(req *poolRequest, err error) {
	req.status = statusRefused
	switch {
	case errors.Is(err, roster.ErrQueueFull):
		req.err = newError(http.StatusTooManyRequests, "queue_full",
			"the router's queue is full (--max-queue): try again shortly")
	case errors.Is(err, roster.ErrQueueTimeout):
		req.err = newError(http.StatusTooManyRequests, "queue_timeout",
			"no worker had room in time (--queue-timeout): try again shortly")
	case errors.Is(err, roster.ErrNoWorker):
		req.err = newError(http.StatusServiceUnavailable, "no_worker",
			"no worker for the model %.200q is in service: the router's log says why", x.request.Model)
	default:
		req.cancel()
	}
}

// attempt sends the request to the chosen worker, and relays what comes back.
func (x *exchange) attempt(req *poolRequest) roster.Result {
	ctx, cancel := context.WithCancelCause(x.r.Context())
	defer cancel(nil)

	// The attempt is given up when the worker's health checks go unanswered, or this request does.
	giveUp := func() { cancel(errSilent) }
	stopWatching := context.AfterFunc(req.placement.Alive, giveUp)
	defer stopWatching()
	silence := time.AfterFunc(x.ResponseTimeout, giveUp)
	defer silence.Stop()

	response, err := req.placement.Worker().Client.Do(ctx, x.workerCall(req))
	if err == nil {
		defer response.Body.Close()
		err = x.relay(req, response, silence)
	}
	if err != nil {
		return x.interrupted(req, err, context.Cause(ctx))
	}

	switch {
	case req.err == nil:
		req.status = statusDone
		return roster.Served
	case req.rejection != nil && retryable(req.err.Status):
		return roster.Failed
	}
	return roster.Dropped
}

// retryable reports whether another worker might do better than one that answered with this status.
func retryable(status int) bool {
	switch status {
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// interrupted sets the outcome of an attempt that ended without a whole answer.
func (x *exchange) interrupted(req *poolRequest, err, cause error) roster.Result {
	req.broken = x.sentStatus != 0

	if x.r.Context().Err() != nil || errors.Is(err, errClientLeft) {
		req.cancel()
		if req.firstToken.IsZero() {
			return roster.Dropped
		}
		return roster.Served // the prefill was done, so the worker has cached the prompt
	}

	worker := req.placement.Worker()
	netErr, isNetErr := errors.AsType[*net.OpError](err)
	switch {
	case isNetErr && netErr.Op == "dial":
		req.fail(newError(http.StatusBadGateway, "worker_unreachable",
			"the worker could not be reached: try again"))
		worker.Unreachable()
	case errors.Is(cause, errSilent):
		req.fail(newError(http.StatusGatewayTimeout, "worker_timeout",
			"the worker stopped answering (--response-timeout)"))
	default:
		req.fail(newError(http.StatusBadGateway, "worker_disconnected",
			"the worker broke off before its answer was whole: try again"))
	}

	x.Log.Debug("a worker failed a request", "worker", worker.Name, "request", x.uid, "error", err)
	return roster.Failed
}
