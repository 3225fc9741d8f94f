package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	rpcPrefix = "gpuyard.rpc.v1."
	// maxHandlers is how many requests of one method run at once in a replica. More are refused as CodeBusy.
	maxHandlers = 1024
	// requestTimeout bounds a handler, and a caller that gives no deadline.
	requestTimeout = 10 * time.Second
	// errorHeader marks a reply as an Error, under the name that NATS's own tools know.
	errorHeader = "Nats-Service-Error-Code"
)

// The codes of errors that any method can give. A service adds its own.
const (
	CodeInvalid  = "invalid"
	CodeBusy     = "busy"
	CodeInternal = "internal"
)

// Error is a service's refusal. On the wire it is {"error": {"code": …, "message": …}}.
type Error struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

type errorReply struct {
	Error *Error `json:"error"`
}

// ErrNoService is wrapped by Request's error when nothing serves the method.
var ErrNoService = errors.New("no service answers")

// Request calls gpuyard.rpc.v1.<method> once, in JSON. A refusal is an *Error. After any other error the service may
// have acted all the same, so methods are idempotent and callers retry.
func Request[Reply, Args any](ctx context.Context, b *Bus, method string, args Args) (reply Reply, err error) {
	body, err := json.Marshal(args)
	if err != nil {
		return reply, err
	}
	if err := b.Ready(ctx); err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	answer, err := b.conn.RequestWithContext(ctx, rpcPrefix+method, body)
	if errors.Is(err, nats.ErrNoResponders) {
		err = ErrNoService
	}
	if err != nil {
		return reply, fmt.Errorf("request %s: %w", method, err)
	}
	if refusal := (errorReply{}); answer.Header.Get(errorHeader) != "" && json.Unmarshal(answer.Data, &refusal) == nil && refusal.Error != nil {
		return reply, refusal.Error
	}
	return reply, json.Unmarshal(answer.Data, &reply)
}

// Serve answers gpuyard.rpc.v1.<method>, sharing the requests with other replicas. It returns once subscribed.
// stop ends that, and waits for the handlers that run.
func Serve[Args, Reply any](ctx context.Context, b *Bus, method string, handle func(context.Context, Args) (Reply, error)) (stop func(), err error) {
	return serve(ctx, b, method, "gpuyard", handle)
}

// Announce is Serve for a method that every replica answers. Gather collects the replies.
func Announce[Args, Reply any](ctx context.Context, b *Bus, method string, handle func(context.Context, Args) (Reply, error)) (stop func(), err error) {
	return serve(ctx, b, method, "", handle)
}

func serve[Args, Reply any](ctx context.Context, b *Bus, method, queue string, handle func(context.Context, Args) (Reply, error)) (func(), error) {
	var running sync.RWMutex // held for reading by each handler, and for good by stop
	slots := make(chan struct{}, maxHandlers)
	subscription, err := b.conn.QueueSubscribe(rpcPrefix+method, queue, func(m *nats.Msg) {
		// A reply goes out under our rights, so it must not go to a subject of the caller's choosing.
		// The server puts _R_ in place of the inbox of a caller from another account.
		if !strings.HasPrefix(m.Reply, "_INBOX") && !strings.HasPrefix(m.Reply, "_R_.") || !running.TryRLock() {
			return
		}
		select {
		case slots <- struct{}{}:
			go func() {
				defer func() { <-slots; running.RUnlock() }()
				body, err := call(ctx, m.Data, handle)
				b.respond(m, body, err)
			}()
		default:
			running.RUnlock()
			b.respond(m, nil, &Error{CodeBusy, "the service has too many requests: try again"})
		}
	})
	if err != nil {
		return nil, fmt.Errorf("serve %s: %w", method, err)
	}
	if b.conn.IsConnected() {
		_ = b.conn.FlushTimeout(callTimeout) // a reconnect subscribes again
	}
	return sync.OnceFunc(func() { _ = subscription.Unsubscribe(); running.Lock() }), nil
}

func call[Args, Reply any](ctx context.Context, body []byte, handle func(context.Context, Args) (Reply, error)) ([]byte, error) {
	var args Args
	if len(body) > 0 {
		if err := json.Unmarshal(body, &args); err != nil {
			return nil, &Error{CodeInvalid, "the request is not the JSON that this method takes: " + err.Error()}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := handle(ctx, args)
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func (b *Bus) respond(request *nats.Msg, body []byte, err error) {
	if err == nil && int64(len(body)) > b.conn.MaxPayload() {
		err = &Error{CodeInvalid, "the reply is too large for one message: ask for less"}
	}
	reply := &nats.Msg{Data: body}
	if err != nil {
		refusal, ok := errors.AsType[*Error](err)
		if !ok {
			refusal = &Error{CodeInternal, err.Error()}
		}
		reply.Header = nats.Header{errorHeader: {refusal.Code}}
		reply.Data, _ = json.Marshal(errorReply{refusal}) // two strings always encode
	}
	_ = request.RespondMsg(reply) // the caller retries
}

// Gather asks every replica that announces a method, and returns the replies that come before there is a quiet spell.
func Gather[Reply any](ctx context.Context, b *Bus, method string, quiet time.Duration) ([]Reply, error) {
	inbox, err := b.conn.SubscribeSync(b.conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if err := b.conn.PublishRequest(rpcPrefix+method, inbox.Subject, nil); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var replies []Reply
	for ctx.Err() == nil {
		m, err := inbox.NextMsg(quiet)
		if err != nil {
			break
		}
		var reply Reply
		if m.Header.Get(errorHeader) == "" && json.Unmarshal(m.Data, &reply) == nil {
			replies = append(replies, reply)
		}
	}
	return replies, nil
}
