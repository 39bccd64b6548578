package cli

import (
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/hashicorp/consul/api"
)

// A failure is an error that is worded for the terminal and chooses the exit code.
type failure struct {
	code int
	err  error // nil if there is nothing to say
}

func (f *failure) Unwrap() error { return f.err }

func (f *failure) Error() string {
	if f.err == nil {
		return fmt.Sprintf("exit status %d", f.code)
	}
	return f.err.Error()
}

// failf ends a command with code 1 and exactly this message, as scripts match Consul's wording.
func failf(format string, args ...any) error { return exitf(1, format, args...) }

// exitf is failf with another exit code.
func exitf(code int, format string, args ...any) error {
	return &failure{code: code, err: fmt.Errorf(format, args...)}
}

// exitCode ends a command with the given code and no message.
func exitCode(code int) error { return &failure{code: code} }

// report prints the error that a command ended with, and returns the exit code. Anything but a
// failure is prefixed with "Error: " and gives code 1.
func (t *terminal) report(err error) int {
	if err == nil {
		return 0
	}
	f, ok := errors.AsType[*failure](err)
	if !ok {
		f = &failure{code: 1, err: fmt.Errorf("%s: %w", "Error", err)}
	}
	if address, cause := unreachable(err); cause != nil {
		t.warnf("Error: no agent at %s: %v (start one, or set -http-addr or CONSUL_HTTP_ADDR)", address, cause)
	} else if f.err != nil {
		t.warnf("%v", f.err)
	}
	return f.code
}

// unreachable says where a request tried to connect and why it could not. The cause is nil for
// every other kind of error.
func unreachable(err error) (address string, cause error) {
	request, ok := errors.AsType[*url.Error](err)
	if !ok {
		return "", nil
	}
	dial, ok := errors.AsType[*net.OpError](request.Err)
	if !ok || dial.Op != "dial" {
		return "", nil
	}
	if socket, ok := dial.Addr.(*net.UnixAddr); ok {
		return "unix://" + socket.Name, dial.Err
	}
	target, err := url.Parse(request.URL)
	if err != nil {
		return request.URL, dial.Err
	}
	return target.Scheme + "://" + target.Host, dial.Err
}

// statusOf returns the HTTP status that the agent refused with, or 0 for any other error and for nil.
func statusOf(err error) int {
	refusal, _ := errors.AsType[api.StatusError](err)
	return refusal.Code
}

// queryFailed words the failure of a plain read.
func queryFailed(err error) error { return failf("Error querying Consul agent: %w", err) }

// connectFailed words a fault in the settings that say how to reach the agent.
func connectFailed(err error) error { return failf("Error connecting to Consul agent: %w", err) }
