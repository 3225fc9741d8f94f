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

func main() {
	url := flag.String("url", "", "where to post")
	idleFor := flag.Duration("idle", 30*time.Minute, "how long a held GPU must stay under 5% to be reported")
	flag.Parse()
	if *url == "" {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	c, err := client.Connect(client.Options{Log: slog.Default()})
	if err == nil {
		defer c.Close()
		err = watch(ctx, c, client.Subscription{Name: "webhook"}, webhook(*url), *idleFor)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func watch(ctx context.Context, c *client.Client, s client.Subscription, hook webhook, idleFor time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return client.Subscribe(ctx, c, s, func(ctx context.Context, f *events.Fault) error {
			where := f.Node
			if f.GPUID != nil {
				where = *f.GPUID
			}
			return hook.post(ctx, f.Envelope, fmt.Sprintf("%s on %s: %s", f.Kind, where, f.Detail))
		})
	})
	group.Go(func() error {
		idle := idleWatch{hook: hook, after: idleFor, spells: map[string]spell{}}
		return client.Subscribe(ctx, c, s, idle.observe)
	})
	return group.Wait()
}

// spell is a stretch in which a GPU was held and not used.
type spell struct {
	since, last time.Time
	posted      bool
}

type idleWatch struct {
	hook   webhook
	after  time.Duration
	spells map[string]spell // by GPU
}

// observe posts once for each spell. Time that was not measured is not idle, so a silence begins the spell again.
func (w idleWatch) observe(ctx context.Context, m *events.Measurement) error {
	if m.Imported {
		return nil
	}
	for _, d := range m.Devices {
		holder := holderOf(m, d)
		if holder == "" || d.IntervalMS == nil || d.ComputeUtilization == nil || *d.ComputeUtilization >= 5 {
			delete(w.spells, d.GPUID)
			continue
		}
		s := w.spells[d.GPUID]
		if m.Time().Sub(s.last) > 3*time.Duration(*d.IntervalMS)*time.Millisecond {
			s = spell{since: m.Time()}
		}
		if s.last = m.Time(); !s.posted && s.last.Sub(s.since) >= w.after {
			if err := w.hook.post(ctx, m.Envelope, fmt.Sprintf("%s has held %s idle for %s", holder, d.GPUID, w.after)); err != nil {
				return err
			}
			s.posted = true
		}
		w.spells[d.GPUID] = s
	}
	return nil
}

func holderOf(m *events.Measurement, d events.Device) string {
	if len(d.Allocations) > 0 {
		return d.Allocations[0].Workload
	}
	for _, p := range m.Processes {
		if p.GPUID == d.GPUID && p.Workload != nil {
			return *p.Workload
		}
	}
	return ""
}

type webhook string

type message struct {
	Text string `json:"text"`
}

// post fails when the receiver may yet take the message, so that the subscription hands over the event again.
func (w webhook) post(ctx context.Context, about events.Envelope, text string) error {
	if about.Simulated {
		text = "[simulated] " + text
	}
	// Escaped, a workload named <!channel> pings nobody.
	body, err := json.Marshal(message{strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w), bytes.NewReader(body))
	if err != nil {
		return errors.New("the webhook's URL is malformed")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL, which is a secret
	}
	defer response.Body.Close()
	if response.StatusCode >= 300 {
		return errors.New("the webhook answers " + response.Status)
	}
	return nil
}
