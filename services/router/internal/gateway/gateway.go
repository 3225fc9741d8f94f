// Package gateway is the router's HTTP face. It reads a request, has the roster
// place it, relays the answer, and records what happened.
//
// Nothing reaches the client before a worker's first byte of body, so until
// then a failed attempt can be repeated on another worker.
package gateway

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuyard/gpuyard/internal/ops"
	"github.com/gpuyard/gpuyard/libs/events"
	"github.com/gpuyard/gpuyard/services/router/internal/openai"
	"github.com/gpuyard/gpuyard/services/router/internal/roster"
)

// Config sets up a Gateway. Token and Publish may be empty.
type Config struct {
	Roster *roster.Roster
	// Token is what clients must send as their API key.
	Token        string
	TenantHeader string
	MaxBodyBytes int64
	// MaxRequests bounds the requests being handled, whether waiting or running.
	MaxRequests int64
	// ResponseTimeout is the longest that a worker may be silent, or a client may not read.
	ResponseTimeout time.Duration
	Policy          string
	ReplicaID       int64
	Source          *events.Source
	// Publish takes each record. It must not block.
	Publish  func(events.Event)
	Log      *slog.Logger
	Registry prometheus.Registerer
}

// Gateway is an http.Handler.
type Gateway struct {
	Config
	metrics  metrics
	density  density
	open     sync.WaitGroup
	requests atomic.Int64
	buffered atomic.Int64 // bytes of request bodies held
}

// New returns a gateway.
func New(config Config) *Gateway {
	return &Gateway{Config: config, metrics: newMetrics(config.Registry)}
}

// Wait returns once every request has ended and been recorded. Call it after the server has stopped.
func (g *Gateway) Wait() { g.open.Wait() }

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.open.Add(1)
	defer g.open.Done()
	x := newExchange(g, w, r)
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch path := r.URL.Path; {
	case reads && path == "/health":
		g.serveHealth(w)
	case !g.admits(r):
		fail(http.StatusUnauthorized, "invalid_api_key", "send the router's token as the API key: Authorization: Bearer <token>").Write(w)
	case reads && (path == "/v1/models" || strings.HasPrefix(path, "/v1/models/")):
		g.serveModels(w, strings.TrimPrefix(path[len("/v1/models"):], "/"))
	case r.Method != http.MethodPost && slices.Contains(modelPaths, path):
		w.Header().Set("Allow", http.MethodPost)
		fail(http.StatusMethodNotAllowed, "method_not_allowed", "%s takes POST", path).Write(w)
	case r.ContentLength == 0 && !slices.Contains(modelPaths, path), slices.Contains(strings.Split(path, "/"), ".."):
		errUnknownPath.Write(w)
	default:
		x.serve()
	}
}

// modelPaths are routed even if the body names no model, which the engines allow.
var modelPaths = []string{"/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses"}

var errUnknownPath = fail(http.StatusNotFound, "unknown_path",
	`the router serves /v1/chat/completions, /v1/completions, /v1/embeddings, /v1/responses, /v1/models, and any path whose body has a "model"`)

// admits checks the token, in either of the headers that API clients put a key in.
func (g *Gateway) admits(r *http.Request) bool {
	if g.Token == "" {
		return true
	}
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return (strings.EqualFold(scheme, "Bearer") && ops.SameToken(strings.TrimSpace(key), g.Token)) || ops.SameToken(r.Header.Get("X-Api-Key"), g.Token)
}

func (g *Gateway) serveHealth(w http.ResponseWriter) {
	if offer, _ := g.Roster.Offer(""); !offer.Serves() {
		fail(http.StatusServiceUnavailable, "no_worker", "no worker is in service").Write(w)
	}
}

func (g *Gateway) serveModels(w http.ResponseWriter, id string) {
	ids, entries := g.Roster.Models()
	body, _ := json.Marshal(struct { // the entries are valid JSON
		Object string            `json:"object"`
		Data   []json.RawMessage `json:"data"`
	}{"list", entries})
	if i := slices.Index(ids, id); i >= 0 {
		body = entries[i]
	} else if id != "" {
		unknownModel(id).Write(w)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // the client may have left
}

func unknownModel(id string) *openai.Error {
	return fail(http.StatusNotFound, "model_not_found", "no worker serves the model %.200q: GET /v1/models lists those that are served", id)
}
