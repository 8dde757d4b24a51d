package throttle

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/eventjournal/eventjournal/internal/misuse"
)

const (
	maxBody        = 32 << 20
	maxDescription = 512
	// maxWait keeps a wait from overflowing the times that it is added to.
	maxWait = 365 * 24 * time.Hour
)

// Do sends a request and returns the body of a 2xx response, up to 32 MiB. Any
// other result is an [*Error], classified by [FromResponse] or [Classify]. A nil
// client means [http.DefaultClient].
//
// Do watches the connection, so it knows more than Classify can: a timeout before
// there was a connection is retryable, and every failure after that is ambiguous.
func Do(client *http.Client, req *http.Request) ([]byte, error) {
	if req == nil {
		return nil, &Error{Class: Permanent, Err: misuse.Errorf("the request is nil")}
	}
	var sought, connected atomic.Bool
	ctx := httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { sought.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	if err := ctx.Err(); err != nil {
		return nil, &Error{Class: Retryable, Code: codeConnect, Err: fmt.Errorf("the request was not sent: %w", err)}
	}
	resp, err := cmp.Or(client, http.DefaultClient).Do(req.WithContext(ctx))
	if err != nil {
		if failed, ok := errors.AsType[*url.Error](err); ok {
			failed.URL = Redact(failed.URL)
		}
		out := Classify(err)
		// Neither is set by a transport that is not net/http's.
		switch {
		case connected.Load() && out.Class != Ambiguous:
			out.Class, out.Code = Ambiguous, codeNetwork
		case sought.Load() && !connected.Load():
			out.Class, out.Code = Retryable, codeConnect
		}
		return nil, out
	}
	defer func() { _ = resp.Body.Close() }()

	body, err := io.ReadAll(io.LimitReader(resp.Body, maxBody+1))
	if refusal := FromResponse(resp, body); refusal != nil {
		return nil, refusal
	}
	if len(body) > maxBody {
		err = fmt.Errorf("it is longer than %d bytes", maxBody)
	}
	if err != nil {
		return nil, &Error{Class: Ambiguous, Code: codeNetwork, Err: fmt.Errorf("reading the answer (HTTP %d): %w", resp.StatusCode, err)}
	}
	return body, nil
}

// FromResponse returns nil for a 2xx response, and an [*Error] for any other. Body
// is what was read of the response's body, or nil.
//
// 429 is rate limited. 504 and 524 are ambiguous: a gateway passed the request on
// and gave up waiting. 408, 425 and the other 5xx are retryable, except for 501 and
// 505. The rest are permanent.
//
// The wait is the longest of the Retry-After header, in seconds or as a date, and
// a JSON body's retry_after, at the top or in "parameters". Fractions are kept.
func FromResponse(resp *http.Response, body []byte) error {
	if resp == nil {
		return &Error{Class: Ambiguous, Err: misuse.Errorf("the response is nil; pass the call's error to Classify")}
	}
	if resp.StatusCode/100 == 2 {
		return nil
	}
	var answer refusal
	_ = json.Unmarshal(body, &answer) // any body is possible; the fields that fit are used

	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	if why := cmp.Or(answer.Description, answer.Message, answer.Error); why != "" {
		if resp.Request != nil {
			why = withoutSecrets(why, resp.Request.URL)
		}
		why = Redact(why)
		text += ": " + strings.ToValidUTF8(why[:min(len(why), maxDescription)], "")
	}
	out := &Error{
		Class: statusClass(resp.StatusCode),
		Code:  strconv.Itoa(resp.StatusCode),
		RetryAfter: max(headerWait(resp.Header),
			seconds(string(answer.RetryAfter)), seconds(string(answer.Parameters.RetryAfter))),
		Err: errors.New(text),
	}
	out.Global = out.Class == RateLimited && (answer.Global || strings.EqualFold(resp.Header.Get("X-RateLimit-Global"), "true"))
	return out
}

// refusal has the fields in which providers explain a refused call.
type refusal struct {
	Description string          `json:"description"`
	Message     string          `json:"message"`
	Error       string          `json:"error"`
	Global      bool            `json:"global"`
	RetryAfter  json.RawMessage `json:"retry_after"`
	Parameters  struct {
		RetryAfter json.RawMessage `json:"retry_after"`
	} `json:"parameters"`
}

func statusClass(status int) Class {
	const cloudflareTimeout = 524
	switch status {
	case http.StatusTooManyRequests:
		return RateLimited
	case http.StatusGatewayTimeout, cloudflareTimeout:
		return Ambiguous
	case http.StatusRequestTimeout, http.StatusTooEarly:
		return Retryable
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return Permanent
	}
	if status >= http.StatusInternalServerError {
		return Retryable
	}
	return Permanent
}

// headerWait measures a date from the server's own Date, if it sent one, so that
// a difference between the two clocks does not shorten the wait.
func headerWait(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	until, err := http.ParseTime(value)
	if err != nil {
		return seconds(value)
	}
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(until.Sub(now), 0), maxWait)
}

// seconds reads a number, quoted or not. Whatever is not a wait is 0.
func seconds(text string) time.Duration {
	n, err := strconv.ParseFloat(strings.Trim(text, "\" \t"), 64)
	if err != nil || math.IsInf(n, 0) || math.IsNaN(n) || n <= 0 {
		return 0
	}
	return time.Duration(math.Round(min(n, maxWait.Seconds()) * float64(time.Second)))
}
