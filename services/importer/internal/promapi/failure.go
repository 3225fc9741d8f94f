package promapi

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// failure is a query's error, with what may cure it.
type failure struct {
	kind   failureKind
	reason string
}

func (f failure) Error() string { return f.reason }

// failureKind follows from the status alone. Each server words its limits in its own way, and gives them the same
// status as a mistake in the query.
type failureKind int

const (
	misconfigured failureKind = iota // only other settings help
	refused                          // a shorter window may help
	overloaded                       // a shorter window or a later try may help
	unreachable                      // a later try may help, if the server has ever answered
	throttled                        // a later try may help
)

const pathAdvice = "give --prometheus the address that comes before /api/v1, as in a Grafana data source. " +
	"Mimir's ends in /prometheus, and a VictoriaMetrics cluster's in /select/0/prometheus"

// transportFailure leaves out the URL, which net/http puts in its errors.
func (c *Client) transportFailure(err error) failure {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}

	operation, isNetwork := errors.AsType[*net.OpError](err)
	connected := !isNetwork || operation.Op != "dial"
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && connected {
		return failure{kind: overloaded, reason: err.Error()}
	}
	return failure{kind: unreachable, reason: c.quote(err.Error())}
}

// isPage reports whether the answer is meant for a browser, as a page to sign in is.
func isPage(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Content-Type"), "text/html")
}

// responseFailure explains a response that holds no samples.
func (c *Client) responseFailure(response *http.Response, body string) failure {
	reason := fmt.Sprint("status ", response.StatusCode)
	words := c.quote(cmp.Or(gjson.Get(body, "error").String(), body))
	if words != "" && !isPage(response) {
		reason += ": " + words
	}

	status := response.StatusCode
	switch {
	case status == http.StatusOK:
		return failure{reason: "the answer is a web page; " + pathAdvice}

	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return failure{reason: reason + "; set GPUYARD_PROMETHEUS_TOKEN, or --prometheus-user and GPUYARD_PROMETHEUS_PASSWORD. " +
			"Mimir also needs --prometheus-tenant"}

	// For a path that it does not know, VictoriaMetrics has no status of its own.
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed || strings.Contains(body, "unsupported path"):
		return failure{reason: reason + "; " + pathAdvice}

	case status == http.StatusTooManyRequests:
		return failure{kind: throttled, reason: reason}

	case status >= http.StatusInternalServerError:
		return failure{kind: overloaded, reason: reason}

	case status >= http.StatusBadRequest:
		return failure{kind: refused, reason: reason}
	}

	if location, err := response.Location(); err == nil {
		target := url.URL{Scheme: location.Scheme, Host: location.Host, Path: location.Path}
		reason = "it redirects to " + c.quote(target.String())
	}
	return failure{reason: reason + "; give --prometheus the address of the API itself, and a token if it asks you to sign in"}
}
