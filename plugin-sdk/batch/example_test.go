package batch_test

import (
	"context"
	"fmt"

	"github.com/volumecontrollermanager/volume-controller-manager/plugin-sdk/batch"
)

func Example() {
	zones := batch.New(batch.Options{MaxKeys: 50}, func(_ context.Context, region string, ids []string) (map[string]string, error) {
		// One request to the cloud for all the IDs. One that it lacks is left out of the result.
		found := map[string]string{}
		for _, id := range ids {
			found[id] = region + "-a"
		}
		return found, nil
	})

	// In GetLabelsForVolume, which is called for many volumes at once:
	found, err := zones.Do(context.Background(), "north", "disk-7")
	fmt.Println(found["disk-7"], err)
	// Output: north-a <nil>
}
