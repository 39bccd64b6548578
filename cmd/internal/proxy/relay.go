package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
)

// relay copies both ways until both are finished, one fails or ctx ends. The
// end of one direction is passed on, and the other goes on flowing.
func relay(ctx context.Context, a, b net.Conn) {
	abort := func() {
		closeNow(a)
		closeNow(b)
	}
	defer abort()
	defer context.AfterFunc(ctx, abort)()
	forward := func(dst, src net.Conn) {
		if _, err := io.Copy(dst, src); err != nil || closeWrite(dst) != nil {
			abort()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { forward(a, b) })
	forward(b, a)
	back.Wait()
}

func closeWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// closeNow closes c without TLS's close_notify, which could block on a peer that does not read.
func closeNow(c net.Conn) {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	c.Close()
}
