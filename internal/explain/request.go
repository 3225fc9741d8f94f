package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gpuyard/gpuyard/internal/query"
	"github.com/gpuyard/gpuyard/internal/render"
)

// MaxRequests is how many of the requests that share an id are explained.
const MaxRequests = 10

// Request explains the requests that have an X-Request-Id or a uid, newest first. An unknown id gives none.
func Request(ctx context.Context, db *query.DB, id string) ([]Explanation, error) {
	records, err := db.RoutingRecords(ctx, strings.ToValidUTF8(strings.ReplaceAll(id, "\x00", "?"), "?"), MaxRequests)
	if err != nil {
		return nil, err
	}
	var all []Explanation
	for len(records) > 0 {
		legs := 1
		for legs < len(records) && records[legs].RequestUID == records[0].RequestUID {
			legs++
		}
		e, err := explainRequest(ctx, db, records[:legs])
		if err != nil {
			return nil, err
		}
		all, records = append(all, e), records[legs:]
	}
	return all, nil
}

func explainRequest(ctx context.Context, db *query.DB, legs []query.RoutingRecord) (Explanation, error) {
	last := legs[len(legs)-1]
	paragraphs := []string{sentences(arrival(last), ending(last), tokens(last))}
	for _, r := range legs {
		gpus, err := hardware(ctx, db, r)
		if err != nil {
			return Explanation{}, err
		}
		paragraphs = append(paragraphs, choice(r), waiting(r), sentences(runnersUp(r), passedOver(r)))
		if r.Pool == "prefill" && len(legs) > 1 && r.Status != "done" {
			paragraphs = append(paragraphs, "The prefill did not succeed, so the decode worker computed the prompt itself.")
		}
		paragraphs = append(paragraphs, gpus...)
	}
	paragraphs = slices.DeleteFunc(paragraphs, func(p string) bool { return p == "" })
	return Explanation{Kind: "request", ID: last.RequestUID, Time: last.Time, Simulated: last.Simulated, Paragraphs: paragraphs}, nil
}

func arrival(r query.RoutingRecord) string {
	text := "Request " + r.RequestID
	if r.Simulated {
		text = "Simulated request " + r.RequestID
	}
	if r.Model != "" {
		text += " for " + r.Model
	}
	if r.Tenant != nil {
		text += ", from the tenant " + *r.Tenant + ","
	}
	return text + " arrived at " + r.Time.UTC().Format("2006-01-02 15:04:05.000") + " UTC."
}

// failures words the errors that the router records.
var failures = map[string]string{
	"queue_full":          "the router's queue was full",
	"queue_timeout":       "no worker had room before the queue's time limit",
	"too_many_requests":   "the router was handling its limit of requests",
	"no_worker":           "no worker for the model was in service",
	"model_not_found":     "no worker serves that model",
	"unknown_path":        "the router does not know the path, and the body named no model",
	"body_too_large":      "its body was over the limit",
	"body_timeout":        "its body came too slowly",
	"invalid_body":        "its body could not be read",
	"worker_error":        "the worker answered with an error",
	"worker_unreachable":  "the worker could not be reached",
	"worker_disconnected": "the worker broke off",
	"worker_timeout":      "the worker stopped answering",
	"client_left":         "the client left",
}

func ending(r query.RoutingRecord) string {
	text := "It was " + r.Status
	if r.Status == "failed" {
		text = "It failed"
	}
	if r.LatencyMS != nil {
		text += " after " + millis(*r.LatencyMS)
	}
	if r.HTTPStatus != nil && *r.HTTPStatus >= 400 {
		text += fmt.Sprintf(" with HTTP %d", *r.HTTPStatus)
	}
	if r.Error != nil {
		text += ", because " + cmp.Or(failures[*r.Error], "of "+*r.Error)
	}
	if r.TTFTMS != nil {
		text += "; its first token came after " + millis(*r.TTFTMS)
	}
	return text + "."
}

func tokens(r query.RoutingRecord) string {
	if r.PromptTokens == nil {
		return ""
	}
	text := "The engine counted " + render.CountOf(*r.PromptTokens, "prompt token")
	if r.CachedTokens != nil {
		text += " (" + humanize.Comma(*r.CachedTokens) + " from its cache)"
	}
	if r.CompletionTokens != nil {
		text += " and generated " + humanize.Comma(*r.CompletionTokens)
	}
	return text + "."
}

// holds words the reasons to wait.
var holds = map[string]string{
	"prefill":  "for its best worker to finish the prompts ahead of it",
	"shorter":  "while shorter prompts went first",
	"burst":    "in case shorter prompts were arriving with it",
	"capacity": "because every worker had its limit of requests",
}

func waiting(r query.RoutingRecord) string {
	reason := "for a worker"
	if r.QueueReason != nil {
		reason = cmp.Or(holds[*r.QueueReason], reason)
	}
	switch {
	case r.Queued && r.QueueWaitMS == nil:
		return "It waited at the router " + reason + ", and was never released."
	case r.Queued:
		return "It waited " + millis(*r.QueueWaitMS) + " at the router " + reason + "."
	case r.Worker != nil:
		return "It did not wait at the router."
	}
	return ""
}

func passedOver(r query.RoutingRecord) string {
	var text []string
	if len(r.FailedWorkers) > 0 {
		text = append(text, "It was first sent to "+strings.Join(r.FailedWorkers, " and ")+", which failed before answering.")
	}
	if len(r.ExcludedWorkers) > 0 {
		text = append(text, "Out of service: "+strings.Join(r.ExcludedWorkers, "; ")+".")
	}
	return sentences(text...)
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

func millis(ms float64) string {
	switch {
	case ms < 10:
		return fmt.Sprintf("%.1f ms", ms)
	case ms < 1000:
		return fmt.Sprintf("%.0f ms", ms)
	}
	return fmt.Sprintf("%.1f s", ms/1000)
}

// relative places a moment before or after a request's arrival.
func relative(at, arrived time.Time) string {
	if at.Before(arrived) {
		return millis(float64(arrived.Sub(at).Milliseconds())) + " before the request"
	}
	return millis(float64(at.Sub(arrived).Milliseconds())) + " after the request arrived"
}
