// Package kube reads a node's pods: their devices from the kubelet, and their labels from the API server.
// It makes one call to each, with net/http, and so needs no gRPC or Kubernetes library.
package kube

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
)

// maxResponseBytes bounds one answer of the kubelet or the API server.
const maxResponseBytes = 16 << 20

// A gRPC frame begins with a byte that says whether the message is compressed, and four that give its length.
const (
	frameHeaderBytes = 5
	emptyFrame       = "\x00\x00\x00\x00\x00"
)

// listURL names the gRPC method. Its host is a placeholder, since the request goes to a socket.
const listURL = "http://kubelet/v1.PodResourcesLister/List"

// Assignment lists the devices that one container was given.
type Assignment struct {
	Namespace string
	Pod       string
	Container string
	Devices   []string // as the device plugin or the driver names them
}

// Assignments calls List of the kubelet's pod-resources API, and returns the containers that hold GPUs.
func Assignments(ctx context.Context, socket string) ([]Assignment, error) {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(socket, "unix://"))
	}
	transport := &http.Transport{Protocols: new(http.Protocols), DialContext: dial}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, listURL, strings.NewReader(emptyFrame))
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

// unframe returns the one message of a gRPC response.
func unframe(response *http.Response) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if err != nil {
		return nil, err
	}

	// The status is in the trailer, or in the header of a response that has no body.
	for _, header := range []http.Header{response.Header, response.Trailer} {
		if status := header.Get("Grpc-Status"); status != "" && status != "0" {
			return nil, fmt.Errorf("the kubelet answered gRPC status %.8s: %.200s", status, header.Get("Grpc-Message"))
		}
	}

	if len(body) < frameHeaderBytes {
		return nil, errMalformed
	}
	compressed := body[0] != 0
	length := int(binary.BigEndian.Uint32(body[1:]))
	encoded := body[frameHeaderBytes:]
	if compressed || length != len(encoded) {
		return nil, errMalformed
	}
	return encoded, nil
}
