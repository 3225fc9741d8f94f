package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"
)

const maxModels = 4096

// Model is one entry of a worker's /v1/models.
type Model struct {
	ID string
	// Adapter says that the model is a LoRA adapter of another.
	Adapter bool
	// Entry is the JSON object as the worker sent it.
	Entry string
}

// Health is what a worker that is up says of itself.
type Health struct {
	// Models is nil if the worker does not list them.
	Models    []Model
	SGLang    bool
	Simulated bool
}

// Check asks whether the worker is up, and what it serves. A server that lacks
// a route, or keeps it behind a key that only clients have, is still up.
func (c *Client) Check(ctx context.Context) (Health, error) {
	_, header, err := c.fetch(ctx, Call{Method: http.MethodGet, Path: "/health"})
	if fatal := c.judge(err); fatal != nil {
		return Health{}, fatal
	}
	hasHealth := err == nil
	health := Health{Simulated: header.Get(SimulatedHeader) != ""}
	page, _, err := c.fetch(ctx, Call{Method: http.MethodGet, Path: "/v1/models"})
	if fatal := c.judge(err); fatal != nil && (!hasHealth || errors.Is(fatal, errKeyRefused)) {
		return Health{}, fatal
	}
	if err == nil {
		health.readModels(page)
	}
	return health, nil
}

var errKeyRefused = errors.New("it refuses the API key")

// judge keeps the errors that mean that the worker cannot serve.
func (c *Client) judge(err error) error {
	var status *StatusError
	switch {
	case !errors.As(err, &status):
		return err
	case status.Code >= 500 && status.Code != http.StatusNotImplemented:
		return err
	case c.worker.APIKey != "" && (status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden):
		return fmt.Errorf("%w (%w)", errKeyRefused, err)
	}
	return nil
}

func (h *Health) readModels(page []byte) {
	gjson.GetBytes(page, "data").ForEach(func(_, entry gjson.Result) bool {
		if id := entry.Get("id").Str; id != "" {
			parent := entry.Get("parent").Str
			h.Models = append(h.Models, Model{ID: id, Adapter: parent != "" && parent != id, Entry: entry.Raw})
			h.SGLang = h.SGLang || entry.Get("owned_by").Str == "sglang"
		}
		return len(h.Models) < maxModels
	})
}
