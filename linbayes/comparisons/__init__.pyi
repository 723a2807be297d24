from .mode import check_map as check_map
from .report import Report as Report
