// Package promapi reads stored samples through Prometheus's HTTP API, which VictoriaMetrics, Thanos and Mimir serve too.
//
// It asks for a range vector in an instant query, since that gives each sample with its own time. A range query would
// resample them. A long range is read in windows, one query at a time, whose length follows what the server allows.
//
// No error or warning of this package holds a token, a password or the parameters of the server's URL.
package promapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpuyard/gpuyard/internal/units"
)

const (
	// queryTimeout is over the two minutes that Prometheus gives a query, so that its own message comes first.
	queryTimeout = 150 * time.Second
	// maxAnswerBytes bounds an answer once it is decompressed.
	maxAnswerBytes = 256 << 20
	// maxQuotedRunes bounds a server's words in a message.
	maxQuotedRunes = 400

	tenantHeader = "X-Scope-OrgID"
)

// Server says where a server is, and how to sign in to it.
type Server struct {
	// URL is what comes before /api/v1. Its parameters go with each query, and it may hold a user and a password.
	URL string
	// Token is a bearer token.
	Token string
	// User and Password are for basic authentication.
	User     string
	Password string
	// Tenant is the X-Scope-OrgID that Mimir and Cortex ask for.
	Tenant string
}

// Client queries one server, one query at a time.
type Client struct {
	// base has no credentials and no parameters.
	base       url.URL
	parameters url.Values
	header     http.Header
	user       string
	secrets    []string
	http       http.Client
	// body is reused, since growing it anew takes longer than reading what it holds.
	body bytes.Buffer
}

// NewClient checks the settings, and sends nothing. Its errors name the command's flags.
func NewClient(server Server) (*Client, error) {
	// An @ past the host is the end of a password that was not escaped. The parser's own error would show it.
	parsed, err := url.Parse(strings.TrimSpace(server.URL))
	if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") ||
		strings.Contains(parsed.Path+parsed.RawQuery+parsed.Fragment, "@") {
		return nil, errors.New("--prometheus is a URL such as http://prometheus:9090 or https://mimir.example.org/prometheus, " +
			"and a password goes in GPUYARD_PROMETHEUS_PASSWORD")
	}

	prefix, _, _ := strings.Cut(parsed.Path, "/api/v1/query")
	prefix = strings.TrimSuffix(strings.TrimRight(prefix, "/"), "/api/v1")

	c := &Client{
		base:       url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: prefix},
		parameters: parsed.Query(),
		header:     http.Header{"User-Agent": {"gpuyard"}},
		http: http.Client{
			Timeout: queryTimeout,
			// Credentials go only where the user has sent them.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	if server.Tenant != "" {
		c.header.Set(tenantHeader, server.Tenant)
	}

	passwordInURL, _ := parsed.User.Password()
	err = c.signIn(
		strings.TrimSpace(server.Token),
		cmp.Or(server.User, parsed.User.Username()),
		cmp.Or(server.Password, passwordInURL),
	)
	return c, err
}

func (c *Client) signIn(token, user, password string) error {
	switch {
	case token != "" && user != "":
		return errors.New("give GPUYARD_PROMETHEUS_TOKEN or a user, not both")

	case token != "":
		c.header.Set("Authorization", "Bearer "+token)
		c.secrets = []string{token}

	case user != "":
		encoded := base64.StdEncoding.EncodeToString([]byte(user + ":" + password))
		c.header.Set("Authorization", "Basic "+encoded)
		c.user = user
		c.secrets = []string{encoded, password}

	case password != "":
		return errors.New("GPUYARD_PROMETHEUS_PASSWORD needs --prometheus-user")
	}

	for _, values := range c.parameters {
		for _, value := range values {
			// A short value is a setting such as dedup=true, which would blank out ordinary words.
			if len(value) >= 8 {
				c.secrets = append(c.secrets, value, url.QueryEscape(value))
			}
		}
	}
	return nil
}

// String returns the server's address, without anything secret.
func (c *Client) String() string { return c.base.String() }

// Identity is the same for two clients that are sent the same series. It may hold secrets, so keep only a hash of it.
func (c *Client) Identity() string {
	return strings.Join([]string{c.String(), c.parameters.Encode(), c.header.Get(tenantHeader), c.user}, " ")
}

// query returns the selector's samples from one whole second up to another, which is left out.
// Its errors are of type failure.
func (c *Client) query(ctx context.Context, selector string, from, to time.Time) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.queryURL(selector, from, to), nil)
	if err != nil {
		return answer{}, c.transportFailure(err)
	}
	request.Header = c.header

	response, err := c.http.Do(request)
	if err != nil {
		return answer{}, c.transportFailure(err)
	}
	defer response.Body.Close()

	body := &c.body
	body.Reset()
	_, err = body.ReadFrom(io.LimitReader(response.Body, maxAnswerBytes+1))
	switch {
	case err != nil:
		return answer{}, failure{kind: overloaded, reason: "the answer broke off: " + err.Error()}
	case body.Len() > maxAnswerBytes:
		return answer{}, failure{kind: refused, reason: "the answer is over " + units.FormatSize(maxAnswerBytes)}
	case response.StatusCode != http.StatusOK || isPage(response):
		return answer{}, c.responseFailure(response, body.String())
	}
	return parseAnswer(body.String(), from, to)
}

func (c *Client) queryURL(selector string, from, to time.Time) string {
	// Servers differ in whether a range holds its start, so this asks for a second more.
	seconds := to.Unix() - from.Unix() + 1

	parameters := url.Values{
		// Thanos would choose a replica anew in each query, and so give other samples to another import.
		"dedup":                 {"false"},
		"max_source_resolution": {"0s"},
		// Where a store is down, Thanos and VictoriaMetrics would leave out its samples.
		"partial_response":      {"false"},
		"deny_partial_response": {"1"},
	}
	for name, values := range c.parameters {
		parameters[name] = values
	}
	parameters.Set("query", fmt.Sprintf("%s[%ds]", selector, seconds))
	parameters.Set("time", strconv.FormatInt(to.Unix(), 10))

	target := c.base
	target.Path += "/api/v1/query"
	target.RawQuery = parameters.Encode()
	return target.String()
}

// nameList matches a selector's many names, as they stand in a query or in a URL.
var nameList = regexp.MustCompile(`(\w+(\||%7C)){4,}`)

// quote makes a server's words fit for a message: one line with no secret, in case the server repeats the request.
// Of a long text it keeps both ends, since VictoriaMetrics gives the cause last.
func (c *Client) quote(text string) string {
	for _, secret := range c.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}

	text = nameList.ReplaceAllString(text, "…")
	runes := []rune(strings.Join(strings.Fields(text), " "))
	if len(runes) <= maxQuotedRunes {
		return string(runes)
	}
	return string(runes[:maxQuotedRunes/4]) + " … " + string(runes[len(runes)-maxQuotedRunes*3/4:])
}
