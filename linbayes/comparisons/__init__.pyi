from .calibration import check_calibration as check_calibration
from .mode import check_map as check_map
from .posterior import check_posterior as check_posterior
from .ranking import compare as compare
from .report import Report as Report
