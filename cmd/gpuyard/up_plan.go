package main

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"

	"github.com/gpuyard/gpuyard/internal/access"
	"github.com/gpuyard/gpuyard/services/demo"
	"github.com/gpuyard/gpuyard/services/producer"
)

// detect looks for GPUs. Having none is an error only if the user named a source of them.
func (u *up) detect(ctx context.Context) error {
	config, err := u.producer.config()
	if err != nil || config.Source == producer.SourceSim || config.WaitForGPU {
		return err
	}
	err = producer.Detect(ctx, config)
	if !errors.Is(err, producer.ErrNoGPU) || config.Source != producer.SourceAuto || config.NVMLLibrary != "" {
		return err
	}
	u.noGPU, u.demo = err, u.demo || u.demoWithoutGPU
	return nil
}

// plan picks the services to run, in order, and fills in their flags.
func (u *up) plan() (services []*hosted, err error) {
	ownWorkers := slices.ContainsFunc([]string{"worker", "prefill-worker", "decode-worker", "config"}, u.all["router"].given)
	skip := map[string]bool{"producer": u.noGPU != nil, "demo": !u.demo, "router": !u.demo && !ownWorkers}
	for _, name := range []string{"recorder", "trends", "admission", "planner", "console", "producer", "demo", "router"} {
		if skip[name] {
			delete(u.all, name)
			continue
		}
		if err := u.connect(u.all[name]); err != nil {
			return nil, err
		}
		services = append(services, u.all[name])
	}
	if u.metricsListen == "" {
		if u.metricsListen, err = u.local.Address("metrics"); err != nil {
			return nil, err
		}
	}
	if u.demo {
		u.all["trends"].suggest("window", "5s") // so that the planner has something to say within a minute
		if !ownWorkers {
			err = u.wireDemoEngines()
		}
	}
	return services, err
}

// connect gives a service its role, its spool and its port.
func (u *up) connect(h *hosted) error {
	name, role := h.cmd.Name(), access.Role(h.cmd.Name())
	if !slices.Contains(access.Roles, role) {
		role = access.Admin
	}
	h.suggest("nats-url", u.local.NATSURL(role))
	h.suggest("database-url", u.local.DatabaseURL)
	h.suggest("spool-dir", u.local.Path("spool/"+name))
	if h.cmd.Flags().Lookup("listen") == nil {
		return nil
	}
	address, err := u.local.Address(name)
	h.suggest("listen", address)
	return err
}

func (u *up) wireDemoEngines() error {
	for i := range demo.Engines {
		address, err := u.local.Address("engine-" + strconv.Itoa(i))
		if err != nil {
			return err
		}
		u.all["demo"].suggest("engine-listen", address)
		u.all["router"].suggest("worker", "http://"+address)
	}
	u.all["demo"].suggest("router-url", u.url("router"))
	u.all["demo"].suggest("router-token", u.all["router"].get("token"))
	return nil
}

// url is where this machine reaches a service, or empty if that does not run.
func (u *up) url(service string) string {
	if u.all[service] == nil {
		return ""
	}
	host, port, _ := net.SplitHostPort(u.all[service].get("listen")) // the service checks it
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}
