// Package kube reads a node's pods: their devices from the kubelet, and their labels from the API server.
// It makes one call to each, with net/http, and so needs no gRPC or Kubernetes library.
package kube

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const maxResponse = 16 << 20

// Assignment is the devices that one container was given.
type Assignment struct {
	Namespace, Pod, Container string
	Devices                   []string
}

// Assignments calls List of the kubelet's pod-resources API, and returns the containers that hold GPUs.
func Assignments(ctx context.Context, socket string) ([]Assignment, error) {
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(socket, "unix://"))
	}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	const emptyMessage = "\x00\x00\x00\x00\x00"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://kubelet/v1.PodResourcesLister/List", strings.NewReader(emptyMessage))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := unframe(response)
	if err != nil {
		return nil, err
	}
	return parseAssignments(body)
}

var errMalformed = errors.New("the kubelet's answer is malformed, or over 16 MiB")

func unframe(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil {
		return nil, err
	}
	for _, header := range []http.Header{response.Header, response.Trailer} {
		if status := header.Get("Grpc-Status"); status != "" && status != "0" {
			return nil, fmt.Errorf("the kubelet answered gRPC status %.8s: %.200s", status, header.Get("Grpc-Message"))
		}
	}
	if len(body) < 5 || body[0] != 0 || int(binary.BigEndian.Uint32(body[1:])) != len(body)-5 {
		return nil, errMalformed
	}
	return body[5:], nil
}

// message holds a protobuf message's strings and submessages by field number.
type message map[protowire.Number][][]byte

func (m message) text(field protowire.Number) string { return string(bytes.Join(m[field], nil)) }

// parser remembers whether any message was malformed.
type parser struct{ err error }

func (p *parser) each(encoded [][]byte) (messages []message) {
	for _, b := range encoded {
		m := message{}
		for len(b) > 0 {
			field, kind, size := protowire.ConsumeField(b)
			if size < 0 {
				p.err = errMalformed
				return nil
			}
			if _, _, tag := protowire.ConsumeTag(b); kind == protowire.BytesType {
				value, _ := protowire.ConsumeBytes(b[tag:])
				m[field] = append(m[field], value)
			}
			b = b[size:]
		}
		messages = append(messages, m)
	}
	return messages
}

// The field numbers of ListPodResourcesResponse and the messages in it.
const (
	responsePods                         = 1
	podName, podNamespace, podContainers = 1, 2, 3
	containerName, containerDevices      = 1, 2
	containerClaims, claimResources      = 5, 4
	devicesResource, devicesIDs          = 1, 2
	resourceCDI, resourceDriver, cdiName = 1, 2, 1
	resourceDevice                       = 4
)

func parseAssignments(body []byte) (found []Assignment, err error) {
	var p parser
	for _, response := range p.each([][]byte{body}) {
		for _, pod := range p.each(response[responsePods]) {
			for _, container := range p.each(pod[podContainers]) {
				if devices := append(p.pluginDevices(container), p.claimedDevices(container)...); len(devices) > 0 {
					found = append(found, Assignment{pod.text(podNamespace), pod.text(podName), container.text(containerName), devices})
				}
			}
		}
	}
	return found, p.err
}

func (p *parser) pluginDevices(container message) (ids []string) {
	for _, devices := range p.each(container[containerDevices]) {
		if isGPU(devices.text(devicesResource)) {
			for _, id := range devices[devicesIDs] {
				ids = append(ids, string(id))
			}
		}
	}
	return ids
}

// claimedDevices returns what Dynamic Resource Allocation gave.
func (p *parser) claimedDevices(container message) (ids []string) {
	for _, claim := range p.each(container[containerClaims]) {
		for _, resource := range p.each(claim[claimResources]) {
			if isGPU(resource.text(resourceDriver)) {
				ids = append(ids, resource.text(resourceDevice))
			}
			for _, cdi := range p.each(resource[resourceCDI]) {
				if isGPU(cdi.text(cdiName)) {
					ids = append(ids, cdi.text(cdiName))
				}
			}
		}
	}
	return ids
}

// isGPU tells GPUs from the network cards and other devices that plugins offer, whose ids can look alike.
func isGPU(resource string) bool {
	return strings.Contains(resource, "gpu") || strings.HasPrefix(resource, "nvidia.com/mig") || strings.HasPrefix(resource, "amd.com/")
}
