package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
)

// Pod is what the API server knows of a pod.
type Pod struct {
	Namespace  string
	Name       string
	Controller string // such as Deployment/chat
	Labels     map[string]string
	Containers map[string]string // names by id
}

// API lists the pods of one node.
type API struct {
	// URL is the API server's address.
	URL string
	// Account is the folder of a service account's token and ca.crt.
	Account string
	// Node is the node's name in the cluster.
	Node string
}

// InCluster returns the API server of the pod that this process runs in, or nil.
func InCluster(node string) *API {
	host := os.Getenv("KUBERNETES_SERVICE_HOST")
	port := os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil
	}

	return &API{
		URL:     "https://" + net.JoinHostPort(host, port),
		Account: "/var/run/secrets/kubernetes.io/serviceaccount",
		Node:    node,
	}
}

// Pods returns the node's pods by UID.
func (a *API) Pods(ctx context.Context) (map[string]Pod, error) {
	// Resource version 0 lets the server answer from its cache.
	query := url.Values{"fieldSelector": {"spec.nodeName=" + a.Node}, "resourceVersion": {"0"}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, a.URL+"/api/v1/pods?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	transport, err := a.authorize(request)
	if err != nil {
		return nil, err
	}

	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the API server answered %s", response.Status)
	}
	return parsePods(io.LimitReader(response.Body, maxResponseBytes))
}

// authorize adds the account's token to a request, and returns a transport that trusts the cluster's authority. It
// reads the files at each call, because the token rotates.
func (a *API) authorize(request *http.Request) (*http.Transport, error) {
	token, err := os.ReadFile(a.Account + "/token")
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(a.Account + "/ca.crt")
	if err != nil {
		return nil, err
	}

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}, nil
}

// podJSON holds the fields of the API's Pod that are read.
type podJSON struct {
	Metadata struct {
		UID         string
		Name        string
		Namespace   string
		Labels      map[string]string
		Annotations struct {
			StaticUID string `json:"kubernetes.io/config.hash"`
		}
		OwnerReferences []struct {
			Kind       string
			Name       string
			Controller bool
		}
	}
	Status struct {
		ContainerStatuses     []containerStatus
		InitContainerStatuses []containerStatus
	}
}

type containerStatus struct {
	Name        string
	ContainerID string // in the form RUNTIME://ID
}

func parsePods(r io.Reader) (map[string]Pod, error) {
	var list struct{ Items []podJSON }
	if err := json.NewDecoder(r).Decode(&list); err != nil {
		return nil, fmt.Errorf("read the list of pods, of at most 16 MiB: %w", err)
	}

	pods := make(map[string]Pod, len(list.Items))
	for _, item := range list.Items {
		pod := Pod{
			Namespace:  item.Metadata.Namespace,
			Name:       item.Metadata.Name,
			Controller: item.controller(),
			Labels:     item.Metadata.Labels,
			Containers: map[string]string{},
		}
		for _, status := range slices.Concat(item.Status.ContainerStatuses, item.Status.InitContainerStatuses) {
			_, id, _ := strings.Cut(status.ContainerID, "://")
			if id != "" { // a container that has not started has no id
				pod.Containers[id] = status.Name
			}
		}

		// The API server lists a static pod through a mirror pod, whose own UID is not the one in the cgroup.
		uid := cmp.Or(item.Metadata.Annotations.StaticUID, item.Metadata.UID)
		pods[uid] = pod
	}
	return pods, nil
}

// controller returns the pod's controller as KIND/NAME, or "". A ReplicaSet whose name ends in the pod's template
// hash stands for the Deployment that made it.
func (p podJSON) controller() string {
	for _, owner := range p.Metadata.OwnerReferences {
		if !owner.Controller {
			continue
		}

		hash := p.Metadata.Labels["pod-template-hash"]
		if name, found := strings.CutSuffix(owner.Name, "-"+hash); found && owner.Kind == "ReplicaSet" {
			return "Deployment/" + name
		}
		return owner.Kind + "/" + owner.Name
	}
	return ""
}
