// Command webhook posts faults and idle GPUs to a URL, as {"text": …}, which Slack and Mattermost accept.
//
//	go run ./examples/webhook -url https://chat.example.org/hooks/… -idle 30m
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuyard/gpuyard/libs/client"
	"github.com/gpuyard/gpuyard/libs/events"
)

const (
	// idlePercent is the utilisation under which a GPU counts as idle.
	idlePercent = 5
	// maxGapIntervals is how many measuring intervals may pass between two measurements of one idle period.
	maxGapIntervals = 3
	// postTimeout is how long the receiver gets to answer.
	postTimeout = 10 * time.Second
)

func main() {
	url := flag.String("url", "", "where to post")
	idleFor := flag.Duration("idle", 30*time.Minute, "how long a held GPU must stay under 5% to be reported")
	flag.Parse()
	if *url == "" {
		flag.Usage()
		os.Exit(2)
	}

	if err := run(webhook(*url), *idleFor); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run connects to gpuyard, and watches it until the program is interrupted.
func run(hook webhook, idleFor time.Duration) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	c, err := client.Connect(client.Options{Log: slog.Default()})
	if err != nil {
		return err
	}
	defer c.Close()

	return watch(ctx, c, client.Subscription{Name: "webhook"}, hook, idleFor)
}

// watch subscribes to faults and to measurements, and posts about them until ctx ends.
func watch(ctx context.Context, c *client.Client, subscription client.Subscription, hook webhook, idleFor time.Duration) error {
	idle := idleWatcher{
		hook:    hook,
		after:   idleFor,
		periods: map[string]idlePeriod{},
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return client.Subscribe(ctx, c, subscription, hook.postFault) })
	group.Go(func() error { return client.Subscribe(ctx, c, subscription, idle.observe) })
	return group.Wait()
}

// idlePeriod is a stretch of time in which a GPU was held and not used.
type idlePeriod struct {
	first  time.Time // the time of its first measurement
	last   time.Time // the time of its latest measurement
	posted bool
}

// idleWatcher posts once for each idle period that lasts long enough.
type idleWatcher struct {
	hook    webhook
	after   time.Duration         // how long is long enough
	periods map[string]idlePeriod // the current period of each idle GPU, by its id
}

// observe takes one node's measurement, and starts, extends or ends the idle period of each of its GPUs.
func (w idleWatcher) observe(ctx context.Context, m *events.Measurement) error {
	if m.Imported {
		return nil
	}

	for _, device := range m.Devices {
		holder := holderOf(m, device)
		if holder == "" || !isIdle(device) {
			delete(w.periods, device.GPUID)
			continue
		}

		// Time that was not measured does not count as idle, so a gap starts a new period.
		period := w.periods[device.GPUID]
		interval := time.Duration(*device.IntervalMS) * time.Millisecond
		if m.Time().Sub(period.last) > maxGapIntervals*interval {
			period = idlePeriod{first: m.Time()}
		}
		period.last = m.Time()

		if !period.posted && period.last.Sub(period.first) >= w.after {
			text := fmt.Sprintf("%s has held %s idle for %s", holder, device.GPUID, w.after)
			if err := w.hook.post(ctx, m.Envelope, text); err != nil {
				return err
			}
			period.posted = true
		}
		w.periods[device.GPUID] = period
	}
	return nil
}

// isIdle reports whether a GPU was measured as idle. A GPU whose utilisation or interval is unknown is not idle.
func isIdle(device events.Device) bool {
	if device.IntervalMS == nil || device.ComputeUtilization == nil {
		return false
	}
	return *device.ComputeUtilization < idlePercent
}

// holderOf returns the workload to which a GPU is allocated, or else one that has a process on it, or else "".
func holderOf(m *events.Measurement, device events.Device) string {
	if len(device.Allocations) > 0 {
		return device.Allocations[0].Workload
	}

	for _, process := range m.Processes {
		if process.GPUID == device.GPUID && process.Workload != nil {
			return *process.Workload
		}
	}
	return ""
}

// webhook is the URL to post to. It is a secret, so no error message contains it.
type webhook string

// message is the body of a post.
type message struct {
	Text string `json:"text"`
}

// chatEscaper escapes what a chat reads as markup, so that a workload named <!channel> notifies nobody.
var chatEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// postFault posts a fault of a GPU, or of a whole node.
func (w webhook) postFault(ctx context.Context, fault *events.Fault) error {
	where := fault.Node
	if fault.GPUID != nil {
		where = *fault.GPUID
	}
	return w.post(ctx, fault.Envelope, fmt.Sprintf("%s on %s: %s", fault.Kind, where, fault.Detail))
}

// post sends a text about an event. It returns an error unless the receiver took the message, so that the subscription
// delivers the event again.
func (w webhook) post(ctx context.Context, about events.Envelope, text string) error {
	if about.Simulated {
		text = "[simulated] " + text
	}
	body, err := json.Marshal(message{Text: chatEscaper.Replace(text)})
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w), bytes.NewReader(body))
	if err != nil {
		return errors.New("the webhook's URL is malformed")
	}
	request.Header.Set("Content-Type", "application/json")

	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // The outer error quotes the URL.
	}
	defer response.Body.Close()

	if response.StatusCode >= 300 {
		return errors.New("the webhook answers " + response.Status)
	}
	return nil
}
