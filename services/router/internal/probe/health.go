package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"
)

// maxModels bounds the models that are read from one worker's list.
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
	Models []Model
	// SGLang says that the server is SGLang, going by its list of models.
	SGLang bool
	// Simulated says that it runs no model.
	Simulated bool
}

// Check asks whether the worker is up, and what it serves. A server that lacks
// a route, or keeps it behind a key that only clients have, is still up.
func (c *Client) Check(ctx context.Context) (Health, error) {
	_, header, err := c.fetch(ctx, Call{Method: http.MethodGet, Path: "/health"})
	if fatal := c.fatalError(err); fatal != nil {
		return Health{}, fatal
	}
	healthPassed := err == nil
	health := Health{Simulated: header.Get(SimulatedHeader) != ""}

	// Once /health has passed, only a refused key makes the list of models fail the check.
	page, _, err := c.fetch(ctx, Call{Method: http.MethodGet, Path: "/v1/models"})
	if fatal := c.fatalError(err); fatal != nil && (!healthPassed || errors.Is(fatal, errKeyRefused)) {
		return Health{}, fatal
	}
	if err == nil {
		health.readModels(page)
	}
	return health, nil
}

var errKeyRefused = errors.New("it refuses the API key")

// fatalError returns a probe's error if it means that the worker cannot serve, and otherwise nil.
func (c *Client) fatalError(err error) error {
	var status *StatusError
	if !errors.As(err, &status) {
		return err
	}

	switch {
	case status.Code >= http.StatusInternalServerError && status.Code != http.StatusNotImplemented:
		return err
	case c.worker.APIKey != "" && (status.Code == http.StatusUnauthorized || status.Code == http.StatusForbidden):
		return fmt.Errorf("%w (%w)", errKeyRefused, err)
	}
	return nil
}

// readModels reads the body of /v1/models.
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
