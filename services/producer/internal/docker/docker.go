// Package docker lists running containers through the API that Docker and Podman share. It only reads.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

const maxResponse = 16 << 20

// Container is one running container.
type Container struct {
	ID     string `json:"Id"`
	Names  []string
	Labels map[string]string
	Mounts []struct{ Source string }
	Ports  []Port
	Detail `json:"-"`
}

// Port is a container's port. It is published if it has a PublicPort.
type Port struct {
	IP         string
	PublicPort int
	Type       string
}

// Detail is what only an inspection tells. It does not change while the container runs.
type Detail struct {
	PID int
	// GPUs holds "all", indexes, UUIDs, CDI names and device files.
	GPUs       []string
	Grant, Job string // from the environment
}

// Name is the container's own name, and not that of a link to it.
func (c Container) Name() string {
	for _, name := range c.Names {
		if name = strings.TrimPrefix(name, "/"); !strings.Contains(name, "/") {
			return name
		}
	}
	return ""
}

// Client is not safe for concurrent use.
type Client struct {
	http    *http.Client
	details map[string]Detail
}

// New returns a client of the socket, which need not exist yet.
func New(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(socket, "unix://"))
	}
	return &Client{http: &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Containers returns the running containers by id.
func (c *Client) Containers(ctx context.Context) (map[string]Container, error) {
	var list []Container
	if err := c.get(ctx, "/containers/json", &list); err != nil {
		return nil, err
	}
	found, details := make(map[string]Container, len(list)), make(map[string]Detail, len(list))
	for _, container := range list {
		detail, err := c.detail(ctx, container.ID)
		if errors.Is(err, errGone) {
			continue
		} else if err != nil {
			return nil, err
		}
		container.Detail = detail
		found[container.ID], details[container.ID] = container, detail
	}
	c.details = details
	return found, nil
}

func (c *Client) detail(ctx context.Context, id string) (Detail, error) {
	if detail, known := c.details[id]; known {
		return detail, nil
	}
	var i inspection
	if err := c.get(ctx, "/containers/"+url.PathEscape(id)+"/json", &i); err != nil {
		return Detail{}, err
	}
	return Detail{PID: i.State.Pid, GPUs: i.gpus(), Grant: i.variable("GPUYARD_GRANT_ID"), Job: i.variable("GPUYARD_JOB_ID")}, nil
}

var errGone = errors.New("the container engine answered 404 Not Found")

func (c *Client) get(ctx context.Context, route string, into any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://docker"+route, nil)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return errors.Unwrap(err) // the URL is made up, and would only mislead
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return errGone
	} else if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the container engine answered %s", response.Status)
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxResponse)).Decode(into); err != nil {
		return fmt.Errorf("read the container engine's answer, of at most 16 MiB: %w", err)
	}
	return nil
}

type inspection struct {
	Path       string
	Args       []string
	State      struct{ Pid int }
	Config     struct{ Env []string }
	HostConfig struct {
		Runtime        string
		Devices        []struct{ PathOnHost string }
		DeviceRequests []deviceRequest
	}
}

type deviceRequest struct {
	Driver       string
	Count        int
	DeviceIDs    []string
	Capabilities [][]string
}

func (i inspection) variable(name string) string {
	for _, entry := range i.Config.Env {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

func (i inspection) gpus() (names []string) {
	if path.Base(i.Path) == "gpuyard" && len(i.Args) > 0 && slices.Contains([]string{"producer", "up", "doctor"}, i.Args[0]) {
		return nil // it sees every card, and uses none
	}
	for _, request := range i.HostConfig.DeviceRequests {
		names = append(names, request.gpus()...)
	}
	// CUDA images set the variable to "all", so it counts only under the runtime that obeys it.
	if visible := i.variable("NVIDIA_VISIBLE_DEVICES"); len(names) == 0 && i.HostConfig.Runtime == "nvidia" && visible != "" {
		names = strings.Split(visible, ",")
	}
	for _, device := range i.HostConfig.Devices {
		names = append(names, device.PathOnHost)
	}
	return names
}

func (r deviceRequest) gpus() (names []string) {
	const maxCount = 64
	capabilities := slices.Concat(r.Capabilities...)
	switch {
	case slices.Contains(capabilities, "utility") && !slices.ContainsFunc(capabilities, func(c string) bool { return c != "utility" && c != "gpu" }):
		return nil // a monitor, which cannot compute
	case r.Driver != "cdi" && r.Driver != "nvidia" && !slices.Contains(capabilities, "gpu"):
		return nil
	case r.Count < 0:
		return []string{"all"}
	}
	for index := range min(r.Count, maxCount) {
		names = append(names, strconv.Itoa(index))
	}
	return append(names, r.DeviceIDs...)
}
