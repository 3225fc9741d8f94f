package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gpuyard/gpuyard/services/router/internal/openai"
	"github.com/gpuyard/gpuyard/services/router/internal/workers"
)

const (
	// heldBytes is how much of an answer that is not a stream is read before any is sent on.
	heldBytes = 1 << 20
	// maxPrefillBytes bounds a prefill's answer, which lists the prompt's blocks.
	maxPrefillBytes = 16 << 20
	// tailBytes is how much of a long answer is kept to find its usage in.
	tailBytes = 4096
)

var buffers = sync.Pool{New: func() any { return new([8 << 10]byte) }}

// relay passes a worker's response on, or keeps it in the leg. An error means that it was cut short.
func (x *exchange) relay(l *leg, response *http.Response, silence *time.Timer) error {
	failed := response.StatusCode >= http.StatusBadRequest
	if failed {
		l.status, l.err = statusFailed, &openai.Error{Status: response.StatusCode, Code: "worker_error"}
	}
	kind := response.Header.Get("Content-Type")
	flowing := strings.HasPrefix(kind, "text/event-stream") ||
		(response.ContentLength < 0 && (x.request.Streamed || !strings.HasPrefix(kind, "application/json")))
	switch {
	case l.pool == workers.PoolPrefill:
		return x.keepPrefill(l, response)
	case flowing && !failed:
		return x.relayStream(l, response, silence)
	}
	body, err := readUpTo(response, heldBytes)
	if err != nil {
		return err
	}
	if failed && len(body) < heldBytes {
		l.rejection = &rejection{response, body}
		return nil
	}
	return x.relayWhole(l, response, body, silence)
}

func readUpTo(response *http.Response, limit int64) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(response.ContentLength, 0), limit)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(response.Body, limit))
	return body.Bytes(), err
}

func (x *exchange) keepPrefill(l *leg, response *http.Response) error {
	body, err := readUpTo(response, maxPrefillBytes)
	switch {
	case err != nil:
		return err
	case len(body) == maxPrefillBytes:
		return errors.New("the prefill's answer is too large")
	case l.err != nil:
		l.rejection = &rejection{response, body}
	default:
		l.answer = body
		l.usage.Read(body)
		l.ticket.FirstToken()
	}
	return nil
}

// relayWhole sends an answer whose start, and usually all of it, has been read.
func (x *exchange) relayWhole(l *leg, response *http.Response, start []byte, silence *time.Timer) error {
	x.sendHead(response)
	l.usage.Read(start)
	if err := x.send(start, false); err != nil || len(start) < heldBytes {
		return err
	}
	tail := bytes.Clone(start[len(start)-tailBytes:])
	err := x.eachPiece(response.Body, silence, func(piece []byte) error {
		tail = append(tail[max(0, len(tail)-tailBytes):], piece...)
		return x.send(piece, false)
	})
	l.usage.Read(tail)
	return err
}

// relayStream sends each piece as it comes.
func (x *exchange) relayStream(l *leg, response *http.Response, silence *time.Timer) error {
	var stream openai.Stream
	events := strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") && response.Header.Get("Content-Encoding") == ""
	err := x.eachPiece(response.Body, silence, func(piece []byte) error {
		x.sendHead(response)
		stream.Write(piece)
		if l.firstToken.IsZero() && x.request.Streamed && (stream.Token || !events) {
			l.firstToken = time.Now()
			l.ticket.FirstToken()
		}
		return x.send(piece, true)
	})
	if l.usage = stream.Usage; stream.Failed {
		l.status, l.err = statusFailed, &openai.Error{Code: "worker_error"}
	}
	switch {
	case stream.Ended: // clients hang up as soon as they have read the closing event
		return nil
	case err == nil && events && x.sent == 0:
		return io.ErrUnexpectedEOF
	case err == nil:
		x.sendHead(response)
	case events && x.sent != 0 && stream.BetweenEvents():
		notice := fail(http.StatusBadGateway, "worker_disconnected", "the worker broke off in the middle of the stream")
		_ = x.send(fmt.Appendf(nil, "data: %s\n\n", notice.JSON()), true) // the client may have left
	}
	return err
}

func (x *exchange) eachPiece(body io.Reader, silence *time.Timer, handle func([]byte) error) error {
	buffer := buffers.Get().(*[8 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, err := body.Read(buffer[:])
		if n > 0 {
			silence.Stop() // the time that the client takes to read is not the worker's
			if err := handle(buffer[:n]); err != nil {
				return err
			}
			silence.Reset(x.ResponseTimeout)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// sendHead commits the exchange to a response, if that has not happened yet.
func (x *exchange) sendHead(response *http.Response) {
	if x.sent != 0 {
		return
	}
	header := x.w.Header()
	header["Content-Type"] = nil // or Go guesses one
	copyHeader(header, response.Header)
	header[requestIDHeader] = []string{x.id}
	x.sent = response.StatusCode
	x.w.WriteHeader(x.sent)
}

func (x *exchange) send(piece []byte, flush bool) error {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.ResponseTimeout)) // a real connection takes it
	if _, err := x.w.Write(piece); len(piece) > 0 && err != nil || flush && x.control.Flush() != nil {
		return errClientLeft
	}
	return nil
}
