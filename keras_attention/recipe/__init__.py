"""The loss and the learning rate that a `Seq2Seq` has by default, for use with other settings.

```python
rate = recipe.LinearSchedule(0.003, total_steps=5 * len(batches))
model.compile(keras.optimizers.AdamW(rate), recipe.SmoothedCrossentropy(0.2))
model.fit(batches, epochs=5)
```
"""

from keras_attention.recipe._loss import SmoothedCrossentropy
from keras_attention.recipe._schedule import LinearSchedule

__all__ = ["LinearSchedule", "SmoothedCrossentropy"]
