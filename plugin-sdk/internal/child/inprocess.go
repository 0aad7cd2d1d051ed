package child

import (
	"context"
	"net"
	"path/filepath"
	"sync"

	pluginsdk "github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk"
)

// ServeInProcess serves a provider on a new socket, for [Spec].Attach. stop removes the socket, and returns the reason
// if the provider could not be served.
func ServeInProcess(info pluginsdk.Info, provider any) (socket string, stop func() error, err error) {
	dir, err := NewSocketDir()
	if err != nil {
		return "", nil, err
	}
	socket = filepath.Join(dir.Path, "provider.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		dir.Remove()
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error)
	go func() { result <- pluginsdk.ServeListener(ctx, listener, info, provider) }()
	return socket, sync.OnceValue(func() error {
		defer dir.Remove()
		cancel()
		return <-result
	}), nil
}
