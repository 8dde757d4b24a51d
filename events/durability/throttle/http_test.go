package throttle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const secret = "s3cr3t-of-no-known-form"

func post(ctx context.Context, t *testing.T, base string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+"/"+secret+"/send?key="+secret, strings.NewReader("{}"))
	require.NoError(t, err)
	return req
}

func TestStatusesAreClassified(t *testing.T) {
	for class, statuses := range map[Class][]int{
		Retryable:   {408, 425, 500, 502, 503},
		Permanent:   {302, 400, 401, 403, 404, 413, 501, 505},
		RateLimited: {429},
		Ambiguous:   {504, 524},
	} {
		for _, status := range statuses {
			got := Classify(FromResponse(&http.Response{StatusCode: status}, []byte("<html>")))
			assert.Equal(t, class, got.Class, status)
			assert.Equal(t, fmt.Sprint(status), got.Code)
		}
	}
	assert.NoError(t, FromResponse(&http.Response{StatusCode: http.StatusNoContent}, nil))
}

func TestTheWaitIsReadWhereverItIsGiven(t *testing.T) {
	for _, c := range []struct {
		header, body string
		want         time.Duration
	}{
		{"30", "", 30 * time.Second},
		{"0.25", "", 250 * time.Millisecond},
		{"Wed, 21 Oct 2015 07:30:00 GMT", "", 2 * time.Minute},
		{"Wed, 21 Oct 2015 07:00:00 GMT", "", 0},
		{"", `{"retry_after":90.5}`, 90500 * time.Millisecond},
		{"", `{"ok":false,"parameters":{"retry_after":90.5}}`, 90500 * time.Millisecond},
		{"", `{"error":{"code":7},"parameters":[],"retry_after":"12"}`, 12 * time.Second},
		{"90", `{"retry_after":90.5}`, 90500 * time.Millisecond},
		{"91", `{"retry_after":90.5}`, 91 * time.Second},
		{"1e300", "", maxWait},
		{"-5", `{"retry_after":null}`, 0},
		{"NaN", `{"retry_after":`, 0},
	} {
		header := http.Header{"Retry-After": {c.header}, "Date": {"Wed, 21 Oct 2015 07:28:00 GMT"}}
		got := Classify(FromResponse(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header}, []byte(c.body)))
		assert.Equal(t, c.want, got.RetryAfter, "%s %s", c.header, c.body)
		assert.False(t, got.Global)
	}
	assert.True(t, Classify(FromResponse(&http.Response{StatusCode: http.StatusTooManyRequests}, []byte(`{"global":true}`))).Global)
}

func TestTransportFailuresAreClassified(t *testing.T) {
	serve := func(t *testing.T, h http.HandlerFunc) string {
		server := httptest.NewServer(h)
		t.Cleanup(server.Close)
		return server.URL
	}
	// Each case returns a base URL. Calling expire ends the call's context.
	for name, c := range map[string]struct {
		class Class
		setup func(t *testing.T, expire func()) string
	}{
		"refused": {Retryable, func(*testing.T, func()) string {
			server := httptest.NewServer(nil)
			server.Close()
			return server.URL
		}},
		"untrusted certificate": {Retryable, func(t *testing.T, _ func()) string {
			server := httptest.NewUnstartedServer(nil)
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			server.StartTLS()
			t.Cleanup(server.Close)
			return server.URL
		}},
		"delivered, then given up on": {Ambiguous, func(t *testing.T, expire func()) string {
			return serve(t, func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.ReadAll(r.Body)
				expire()
				<-r.Context().Done()
			})
		}},
		"delivered, then cut": {Ambiguous, func(t *testing.T, _ func()) string {
			return serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		}},
		"answer cut short": {Ambiguous, func(t *testing.T, _ func()) string {
			return serve(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") })
		}},
	} {
		for how, call := range map[string]func(*http.Request) error{
			"Do": func(req *http.Request) error {
				_, err := Do(nil, req)
				assert.NotContains(t, errors.Unwrap(err).Error(), secret)
				return err
			},
			"Classify": func(req *http.Request) error {
				resp, err := http.DefaultClient.Do(req)
				if err == nil {
					_, err = io.ReadAll(resp.Body)
					_ = resp.Body.Close()
				}
				return fmt.Errorf("sending: %w", err)
			},
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				ctx, expire := context.WithCancel(t.Context())
				defer expire()
				got := Classify(call(post(ctx, t, c.setup(t, expire))))
				assert.Equal(t, c.class, got.Class, got)
				assert.NotContains(t, fmt.Sprintf("%v %+v %q", got, got, got), secret)
			})
		}
	}
}

func TestATimeoutBeforeThereIsAConnectionIsRetryable(t *testing.T) {
	client := &http.Client{Timeout: 10 * time.Millisecond, Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			<-t.Context().Done()
			return nil, t.Context().Err()
		},
	}}
	_, err := Do(client, post(t.Context(), t, "http://127.0.0.1"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, Retryable, Classify(err).Class)
}

func TestAFailedDialAfterARedirectIsAmbiguous(t *testing.T) {
	gone := httptest.NewServer(nil)
	server := httptest.NewServer(http.RedirectHandler(gone.URL, http.StatusSeeOther))
	defer server.Close()
	gone.Close()
	_, err := Do(nil, post(t.Context(), t, server.URL))
	assert.Equal(t, Ambiguous, Classify(err).Class)
}

func TestAnAnswerThatRepeatsTheURLIsRedacted(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		fmt.Fprintf(w, `{"message":"Cannot POST %s"}`, r.URL)
	}))
	defer server.Close()
	_, err := Do(nil, post(t.Context(), t, server.URL))
	assert.EqualError(t, err, "HTTP 404 Not Found: Cannot POST /[redacted]/send?key=[redacted]")
}

func TestClassifyKeepsAWrappedClassAndTheWholeText(t *testing.T) {
	inner := &Error{Class: RateLimited, Code: "FLOOD", RetryAfter: time.Minute, Global: true, Err: context.DeadlineExceeded}
	wrapped := fmt.Errorf("calling https://example.com/%s : %w", secret, inner)
	got := Classify(wrapped)
	assert.Equal(t, &Error{Class: RateLimited, Code: "FLOOD", RetryAfter: time.Minute, Global: true, Err: wrapped}, got)
	assert.EqualError(t, got, "calling https://example.com/[redacted] : context deadline exceeded")

	assert.Nil(t, Classify(nil))
	assert.Equal(t, Retryable, Classify(errors.New("boom")).Class)
	assert.Equal(t, Ambiguous, Classify(context.DeadlineExceeded).Class)
	assert.EqualError(t, Classify(&Error{Class: Permanent, Code: "403"}), "the call failed (permanent, code 403)")
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		`Post "https://api.telegram.org/bot1:abc/send": EOF`:  `Post "https://api.telegram.org/[redacted]": EOF`,
		`Get "http://h:80/a\"b": EOF`:                         `Get "http://h:80/[redacted]": EOF`,
		`parse "https://h/a b/secret": invalid`:               `parse "https://h/[redacted]": invalid`,
		"at https://h?key=abc and redis://u:pw@h:6379":        "at https://h/[redacted] and redis://h:6379",
		"redis://u:p/w@h:6379":                                "redis://[redacted]",
		"POST /bot12:abc_d-e/send":                            "POST /[redacted]/send",
		"token 123456789:" + strings.Repeat("A", 35) + " bad": "token [redacted] bad",
		"chat 123456 at 12:30, see https://h/":                "chat 123456 at 12:30, see https://h/",
	} {
		assert.Equal(t, want, Redact(text))
		assert.Equal(t, want, Redact(want))
	}
}

func FuzzRedactHidesAQuotedURLsPath(f *testing.F) {
	f.Add("a b", `"\`)
	f.Add("@", "\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		require.NotContains(t, Redact(fmt.Sprintf("Post %q: EOF", "https://h/"+before+secret+after)), secret)
	})
}
