package pluginsdk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

// ServeListener serves a provider in this process until ctx is done, and then closes the listener. There is no
// handshake and no TLS, so whoever can connect can use the provider. It is for tests: see package providertest.
func ServeListener(ctx context.Context, listener net.Listener, info Info, provider any) error {
	defer listener.Close()
	s := newServer(info, provider)
	if err := s.validate(); err != nil {
		return err
	}
	return s.serve(ctx, listener)
}

func (s *server) serve(ctx context.Context, listener net.Listener) error {
	grpcServer := s.newGRPCServer(nil)
	s.register(grpcServer)
	defer context.AfterFunc(ctx, grpcServer.Stop)()
	if err := grpcServer.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// serveSocket is the `debug` command. Only the socket's file mode keeps other users out.
func serveSocket(s *server, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	removeDeadSocket(path)
	mask := syscall.Umask(0o077)
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	syscall.Umask(mask)
	if err != nil {
		return err
	}
	fmt.Print("Waiting for a manager. Add this to its --config file:\n\n")
	fmt.Printf("providers:\n- name: %s\n  attach: %s\n", s.info.Name, path)
	return s.serve(ctx, listener)
}

// removeDeadSocket removes the socket that a killed provider left. It leaves one that is in use, and any other file.
func removeDeadSocket(path string) {
	if stat, err := os.Lstat(path); err != nil || stat.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // If this fails, so does Listen.
	}
}
